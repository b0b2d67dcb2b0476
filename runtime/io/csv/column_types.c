/* After the first pass over a CSV file: what type each column has, and whether the file could mean
 * something else. Each failure names the line and the option that decides. */
#include "runtime/io/csv/table.h"

static long long line_of(const table *t, example e) { return t->lines[e.row - 1]; }

/* A quote that starts a line's text and one that ends another's would merge all the rows between
 * them. That may have happened only if every line is a whole row by itself. */
static void refuse_plain_quotes(const table *t) {
    if (!t->spanning || t->options->quotes != GR_CSV_DETECT) return;
    gr_csv_options plain = *t->options;
    plain.quotes = GR_CSV_NO;
    csv_scanner s = t->top;
    s.options = &plain;
    for (bool is_top = true; gr_csv_next_row(&s); is_top = false)
        if (s.used > 0 && s.count != t->cells && (!is_top || s.line == t->model)) return;
    gr_fail("line %lld: a quote joins this line to the next, but each is also a whole row; give "
            "quotes = false if quotes are plain characters, or quotes = true",
            (long long)t->spanning);
}

static void refuse_blank(const table *t) {
    if (t->blank)
        gr_fail("line %lld is blank, which may be a row of missing values; say which with "
                "blank_rows = \"missing\" or \"skip\"",
                (long long)t->blank);
}

/* A row of units shows up as stray words, unless each of its units is a dash for none. */
static void refuse_units(table *t) {
    csv_scanner s = t->body;
    const csv_cell *dash = NULL;
    if (!gr_csv_next_record(t, &s)) return;
    for (int j = 0; j < t->width; j++) {
        csv_kind kind = gr_csv_value(s.buffer->cells[j], t->options->decimal, t->options).kind;
        if (kind == CSV_NUMBER) return;
        if (kind == CSV_PLACEHOLDER && t->columns[j].numbers > 0) dash = &s.buffer->cells[j];
    }
    if (dash && t->width > 1)
        gr_fail(
            "line %lld has no number, so it may be a row of units; give drop = { %lld }, or list "
            "\"%.*s\" in 'missing'",
            (long long)s.line, (long long)s.line, CSV_SHOWN(*dash));
}

/* A spreadsheet pads the notes below a table with separators, so they pass for rows with gaps. */
static int64_t count_closing_notes(const table *t) {
    int64_t first = t->remark.row;
    if (first < 2 || first + t->remarks - 1 != t->rows) return 0;
    bool set_apart = t->lines[first - 1] > t->lines[first - 2] + 1;
    return set_apart || t->width > 2 ? t->remarks : 0;
}

static void refuse_footer(const table *t) {
    bool has_numbers = false;
    for (int j = 0; j < t->width; j++) has_numbers |= t->columns[j].numbers > 0;
    int64_t notes = count_closing_notes(t);
    bool summed = has_numbers && t->totals == 1 && t->total.row == t->rows - notes;
    example first = summed ? t->total : t->remark;
    if ((summed || notes) && !t->options->has_footer)
        gr_fail("line %lld (\"%.*s\") looks like %s; footer = %lld leaves it out, and footer = 0 "
                "keeps it",
                line_of(t, first), CSV_SHOWN(first.cell), summed ? "a row of totals" : "a note",
                (long long)notes + summed);
}

/* The first cell that makes a column text, if any. As doubles, distinct identifiers could merge. */
static example first_text(const column *c) {
    if (c->word.row) return c->word;
    if (c->rounded.row) return c->rounded;
    return c->code.row || c->wholes < c->numbers ? c->code : c->large;
}

static void refuse_strays(const table *t, const column *c, csv_cell name) {
    if (c->words > 0 && (c->declared || csv_are_strays(c->words, c->numbers)))
        gr_fail("line %lld: \"%.*s\" is not a number, as the rest of column '%.*s' %s; list it "
                "in 'missing', the column in 'text', or the line in 'drop'",
                line_of(t, c->word), CSV_SHOWN(c->word.cell), CSV_SHOWN(name),
                c->declared ? "must be" : "mostly is");
    if (c->declared && c->rounded.row)
        gr_fail("line %lld: float64 would round %.*s in column '%.*s'; leave the column out of "
                "'numbers', and frame:tensor gives it exactly with dtype = \"int64\"",
                line_of(t, c->rounded), CSV_SHOWN(c->rounded.cell), CSV_SHOWN(name));
}

/* A program has one way to write a missing value, so a second may be a word: NA is Namibia. */
static void refuse_two_gaps(const table *t, const column *c, csv_cell name) {
    if (!c->other_gap.row) return;
    bool is_empty = csv_is_empty(c->other_gap.cell);
    example word = is_empty ? c->gap : c->other_gap, other = is_empty ? c->other_gap : c->gap;
    gr_fail(
        "line %lld: \"%.*s\" could be text or a missing value, which line %lld of column '%.*s' "
        "writes as \"%.*s\"; list it in 'missing', or keep it with usual_missing = false",
        line_of(t, word), CSV_SHOWN(word.cell), line_of(t, other), CSV_SHOWN(name),
        CSV_SHOWN(other.cell));
}

static void infer_columns(table *t) {
    for (int j = 0; j < t->width; j++) {
        column *c = &t->columns[j];
        csv_cell name = csv_string(&t->strings, j);
        if (c->declared != AS_TEXT) refuse_strays(t, c, name);
        c->word = first_text(c);
        c->is_text = c->declared ? c->declared == AS_TEXT
                                 : c->word.row || (c->placeholders > 0 && c->numbers == 0);
        if (c->is_text) refuse_two_gaps(t, c, name);
    }
}

static char settle_decimal(const table *t) {
    if (t->options->decimal) return 0;
    example sure[MARKS] = {0}, doubtful[MARKS] = {0};
    bool mixed = false; /* a column has both 987 and 1.234 */
    for (const column *c = t->columns; c < t->columns + t->width; c++) {
        mixed |= !c->is_text && c->wholes > 0 && c->doubtful[POINT].row;
        for (int mark = 0; mark < MARKS && !c->is_text; mark++) {
            csv_note(&sure[mark], c->sure[mark].cell, c->sure[mark].row);
            csv_note(&doubtful[mark], c->doubtful[mark].cell, c->doubtful[mark].row);
        }
    }
    static const char FIX[] = "say which with decimal = \".\" or decimal = \",\"";
    if (sure[POINT].row && sure[COMMA].row)
        gr_fail("line %lld has a decimal point (%.*s) but line %lld a decimal comma (%.*s); %s",
                line_of(t, sure[POINT]), CSV_SHOWN(sure[POINT].cell), line_of(t, sure[COMMA]),
                CSV_SHOWN(sure[COMMA].cell), FIX);
    if (sure[POINT].row) return doubtful[COMMA].row ? '.' : 0;
    char separator = t->body.separator;
    if (sure[COMMA].row && !doubtful[POINT].row) return 0;
    if (sure[COMMA].row && separator != ',') return ',';
    /* Semicolons are the separator of the countries where a point marks thousands. Tabs and bars
     * are used there too. */
    bool continental = separator == ';' || (mixed && (separator == '\t' || separator == '|'));
    bool point_in_doubt = sure[COMMA].row || (continental && !doubtful[COMMA].row);
    example open = doubtful[point_in_doubt ? POINT : COMMA];
    if (open.row)
        gr_fail("line %lld: the mark in %.*s could be for decimals or for thousands; %s",
                line_of(t, open), CSV_SHOWN(open.cell), FIX);
    return 0;
}

char gr_csv_infer_types(table *t) {
    refuse_plain_quotes(t);
    refuse_footer(t);
    refuse_blank(t);
    infer_columns(t);
    refuse_units(t);
    return settle_decimal(t);
}
