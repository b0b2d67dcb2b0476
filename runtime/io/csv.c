/* CSV as a matrix. One pass stores each cell as what it looks like, and learns what each column is.
 * A second is needed only for numbers among text, and for those whose marks were in doubt. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/core/tensor.h"
#include "runtime/graph/trace.h"
#include "runtime/io/csv_internal.h"

/* Words among this many times more numbers are taken for mistakes, and so is one among a few. */
enum { NUMBERS_PER_STRAY = 20, FEW = 3 };
enum { POINT, COMMA, MARKS };

/* The first cell of some kind. Its row, from 1, is 0 if there is none. */
typedef struct example {
    csv_cell cell;
    int64_t row;
} example;

typedef struct column {
    int64_t numbers, wholes, words, placeholders;
    example word, sure[MARKS], doubtful[MARKS];
    enum declared { UNDECLARED, AS_TEXT, AS_NUMBERS } declared;
    bool unnamed, has_identifier, spells_missing, is_text;
} column;

typedef struct table {
    const gr_csv_options *options;
    csv_scanner body; /* at the first row of data */
    csv_strings strings;
    column *columns;
    int width, cells; /* columns, and cells in each line: a line may end in spare separators */
    int64_t model;    /* the line that the others must be like */
    int64_t guess;    /* as GR_CSV_GUESS */
    int64_t rows, *lines;
    int64_t totals, remarks; /* rows that start with "Total", and rows of one word and no more */
    example total, remark;   /* the last of the former, and the first of the latter */
    double *values;
} table;

static csv_cell cell_of(const char *text) { return (csv_cell){text, text + strlen(text), false}; }

static long long line_of(const table *t, example e) { return t->lines[e.row - 1]; }

/* ---- Rows ---- */

/* Blank rows do not count. */
static void cut_footer(gr_span *text, int64_t lines) {
    for (; lines > 0 && text->end > text->begin; lines--) {
        while (text->end > text->begin && strchr("\r\n\t ,;|", text->end[-1])) text->end--;
        while (text->end > text->begin && !strchr("\r\n", text->end[-1])) text->end--;
    }
}

static bool next_filled_row(csv_scanner *s) {
    while (gr_csv_next_row(s))
        if (s->used > 0) return gr_csv_is_sound(s);
    return false;
}

static bool fail_width(const csv_scanner *s, int64_t model, int cells) {
    gr_fail("line %lld has %d cell%s, but line %lld has %d%s; mend it, or give drop = { %lld }",
            (long long)s->line, s->count, s->count == 1 ? "" : "s", (long long)model, cells,
            s->count > cells ? " (a cell that holds the separator needs quotes)" : "",
            (long long)s->line);
    return false;
}

/* A blank line among the cells of one column is how some programs write a missing value. */
static bool keeps_blank(const table *t, const csv_scanner *s) {
    gr_csv_choice choice = t->options->keep_blank_rows;
    if (s->count != t->cells || choice != GR_CSV_DETECT)
        return s->count == t->cells && choice == GR_CSV_YES;
    return t->cells == 1 && s->buffer->cells[0].quoted;
}

static bool next_record(const table *t, csv_scanner *s) {
    for (int64_t blank = 0; gr_csv_next_row(s); blank = s->line) {
        if (s->used == 0 && !keeps_blank(t, s)) continue;
        if (blank && t->cells == 1 && t->options->keep_blank_rows == GR_CSV_DETECT)
            gr_fail("line %lld is blank, which in a single column may be a missing value; say "
                    "which with blank_rows = \"missing\" or \"skip\"",
                    (long long)blank);
        if (gr_failed() || !gr_csv_is_sound(s)) return false;
        return (s->count == t->cells && s->used <= t->width) ||
               fail_width(s, t->model, s->count == t->cells ? t->width : t->cells);
    }
    return false;
}

/* ---- Names ---- */

/* A name that is taken gets a suffix, as in pandas: x, x.1, x.2. */
static void name_column(table *t, int j, csv_cell name, int *repeats) {
    char *text = gr_scratch((size_t)(name.end - name.begin) + 32, 1);
    if (!text) return;
    name = gr_csv_trim(name);
    t->columns[j].unnamed = csv_is_empty(name);
    if (csv_is_empty(name)) name = (csv_cell){text, text + sprintf(text, "column%d", j + 1)};
    int64_t taken = gr_csv_intern(&t->strings, name), index = taken;
    char *suffix = (char *)memmove(text, name.begin, (size_t)(name.end - name.begin)) +
                   (name.end - name.begin);
    while (index >= 0 && index < j) {
        name = (csv_cell){text, suffix + sprintf(suffix, ".%d", ++repeats[taken]), name.quoted};
        index = gr_csv_intern(&t->strings, name);
    }
}

/* Column j's name becomes string j. `header` is at the header's row, or NULL. */
static void name_columns(table *t, csv_scanner *header) {
    gr_csv_words given = t->options->names;
    int *repeats = gr_scratch((size_t)t->width, sizeof *repeats);
    if (given.count > 0 && given.count != t->width)
        gr_fail("'names' has %d, but line %lld has %d cells", given.count, (long long)t->model,
                t->width);
    if (header) next_filled_row(header);
    for (int j = 0; j < t->width && !gr_failed(); j++) {
        csv_cell name = given.count ? cell_of(given.joined)
                        : header    ? header->buffer->cells[j]
                                    : cell_of("");
        if (given.count) given.joined = name.end + 1;
        size_t mark = gr_pool_begin();
        name_column(t, j, name, repeats);
        gr_pool_end(mark);
    }
}

static void declare(table *t, const char *option, gr_csv_words names, enum declared as) {
    const char *name = names.joined;
    for (int i = 0; i < names.count && !gr_failed(); i++, name += strlen(name) + 1) {
        int64_t j = gr_csv_intern(&t->strings, cell_of(name));
        if (j < 0 ||
            !GR_REQUIRE(j < t->width, "'%s' names \"%s\", which is no column", option, name))
            return;
        if (t->columns[j].declared && t->columns[j].declared != as)
            gr_fail("\"%s\" is in both 'text' and 'numbers'", name);
        t->columns[j].declared = as;
    }
}

static bool start_table(table *t, csv_scanner top, csv_top kind) {
    csv_scanner first = top;
    bool has_header = kind != CSV_DATA;
    if (!next_filled_row(&first)) return false;
    if (kind == CSV_LIKELY_HEADER) t->guess = first.line;
    t->body = has_header ? first : top;
    t->width = t->cells = first.count;
    t->model = first.line;
    csv_scanner second = first;
    if (has_header && next_filled_row(&second) && second.count != first.count) {
        if (first.used > second.count || second.used > first.count)
            return fail_width(&second, first.line, first.count);
        t->width = (int)gr_min(first.count, second.count);
        t->cells = second.count;
        t->model = second.line;
    }
    int named = t->options->names.count;
    if (named >= first.used && named < t->width) t->width = named;
    t->columns = gr_scratch((size_t)t->width, sizeof *t->columns);
    name_columns(t, has_header ? &top : NULL);
    declare(t, "text", t->options->text, AS_TEXT);
    declare(t, "numbers", t->options->numbers, AS_NUMBERS);
    return !gr_failed();
}

/* ---- The first pass ---- */

static void note(example *e, csv_cell cell, int64_t row) {
    if (!e->row) *e = (example){cell, row};
}

static void note_footer(table *t, csv_cell word, int used) {
    static const csv_keyword TOTALS[] = {
        "total", "total:", "totals", "grand total", "sum", "sum:", "summe", "gesamt", ""};
    if (gr_csv_is_among(word, TOTALS, true)) t->total = (example){word, t->rows}, t->totals++;
    else if (used == 1 && t->width > 1) note(&t->remark, word, t->rows), t->remarks++;
}

static void survey(table *t) {
    int *words = gr_scratch((size_t)t->width, sizeof *words); /* their columns, in one row */
    for (csv_scanner s = t->body; words && next_record(t, &s);) {
        double *values = t->values + t->rows * t->width;
        t->lines[t->rows++] = s.line;
        int word_count = 0;
        for (int j = 0; j < t->width; j++) {
            csv_cell cell = s.buffer->cells[j];
            csv_value v = gr_csv_value(cell, t->options->decimal, t->options);
            column *c = &t->columns[j];
            values[j] = v.number;
            if (v.kind == CSV_NUMBER) {
                c->numbers++;
                c->wholes += v.whole;
                if (v.identifier) c->has_identifier = true, note(&c->word, cell, t->rows);
                if (v.decimal)
                    note(&(v.doubtful ? c->doubtful : c->sure)[v.decimal == ','], cell, t->rows);
            } else if (v.kind == CSV_WORD) {
                if (c->words++ == 0) c->word = (example){cell, t->rows};
                words[word_count++] = j;
                gr_csv_expect(&t->strings, cell);
            } else {
                c->placeholders += v.kind == CSV_PLACEHOLDER;
                c->spells_missing |= !csv_is_empty(cell);
            }
        }
        if (word_count > 0) note_footer(t, s.buffer->cells[words[0]], s.used);
        for (int k = 0; k < word_count; k++)
            values[words[k]] = (double)gr_csv_intern(&t->strings, s.buffer->cells[words[k]]);
    }
}

/* As doubles, distinct identifiers could merge. */
static bool holds_text(const column *c) {
    if (c->declared) return c->declared == AS_TEXT;
    return c->words > 0 || (c->has_identifier && c->wholes == c->numbers);
}

/* A row of units shows up as stray words, unless each of its units is a dash for none. */
static void refuse_units(const table *t) {
    csv_scanner s = t->body;
    const csv_cell *dash = NULL;
    if (!next_record(t, &s)) return;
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

static void judge_columns(table *t) {
    for (int j = 0; j < t->width; j++) {
        column *c = &t->columns[j];
        c->is_text = holds_text(c);
        if (c->declared == AS_TEXT || c->words == 0) continue;
        if (c->declared || c->numbers >= (c->words == 1 ? FEW : c->words * NUMBERS_PER_STRAY))
            gr_fail("line %lld: \"%.*s\" is not a number, as the rest of column '%.*s' %s; list it "
                    "in 'missing', the column in 'text', or the line in 'drop'",
                    line_of(t, c->word), CSV_SHOWN(c->word.cell),
                    CSV_SHOWN(csv_string(&t->strings, j)), c->declared ? "must be" : "mostly is");
    }
}

/* The decimal mark, if the first pass took some mark of thousands for it; otherwise 0. */
static char settle_decimal(const table *t) {
    if (t->options->decimal) return 0;
    example sure[MARKS] = {0}, doubtful[MARKS] = {0};
    bool mixed = false; /* a column has both 987 and 1.234 */
    for (const column *c = t->columns; c < t->columns + t->width; c++) {
        mixed |= !c->is_text && c->wholes > 0 && c->doubtful[POINT].row;
        for (int mark = 0; mark < MARKS && !c->is_text; mark++) {
            note(&sure[mark], c->sure[mark].cell, c->sure[mark].row);
            note(&doubtful[mark], c->doubtful[mark].cell, c->doubtful[mark].row);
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

/* ---- The second pass ---- */

static bool needs_revision(const column *c, char decimal) {
    return c->is_text ? c->numbers + c->placeholders > 0 : decimal;
}

static void revise(table *t, char decimal) {
    bool needed = false;
    for (int j = 0; j < t->width; j++) needed |= needs_revision(&t->columns[j], decimal);
    double *values = t->values;
    for (csv_scanner s = t->body; needed && next_record(t, &s); values += t->width) {
        for (int j = 0; j < t->width; j++) {
            if (!needs_revision(&t->columns[j], decimal)) continue;
            csv_cell cell = s.buffer->cells[j];
            csv_value v = gr_csv_value(cell, decimal, t->options);
            bool is_string = t->columns[j].is_text && v.kind != CSV_MISSING;
            values[j] = is_string ? (double)gr_csv_intern(&t->strings, cell) : v.number;
        }
    }
}

/* ---- The result ---- */

static gr_tensor *describe_columns(const table *t, int width) {
    gr_tensor *x = gr_empty(GR_INTS(width, 2), GR_INT64, GR_CPU);
    for (int j = 0; j < width && !gr_failed(); j++) {
        int64_t *entry = (int64_t *)x->data + 2L * j;
        entry[0] = t->columns[j].is_text;
        entry[1] = t->columns[j].word.row;
    }
    return x;
}

static bool is_spare(const column *c) {
    return c->unnamed && !c->numbers && !c->is_text && !c->spells_missing;
}

static gr_tensors read_table(table *t) {
    /* Each row takes a line, and a byte for each cell, so a small file cannot claim much memory. */
    const csv_scanner *s = &t->body;
    int64_t most = 1 + gr_min(gr_count_lines(s->at, s->end), (s->end - s->at) / t->cells);
    gr_tensor *values = gr_empty(GR_INTS(most, t->width), GR_FLOAT64, GR_CPU);
    gr_tensor *lines = gr_empty(GR_INTS(most), GR_INT64, GR_CPU);
    if (gr_failed()) return (gr_tensors){0};
    t->values = values->data;
    t->lines = lines->data;
    survey(t);
    refuse_footer(t);
    judge_columns(t);
    refuse_units(t);
    revise(t, settle_decimal(t));
    gr_tensors result = gr_list(GR_CSV_TENSORS);
    if (gr_failed() || !t->strings.starts) return (gr_tensors){0};

    int width = t->width; /* less the columns that trailing separators make */
    while (width > 1 && is_spare(&t->columns[width - 1])) width--;
    values->shape[0] = lines->shape[0] = t->rows;
    values->shape[1] = width;
    int64_t count = (int64_t)t->strings.count, *starts = t->strings.starts;
    result.at[GR_CSV_CELLS] = values;
    result.at[GR_CSV_LINES] = lines;
    result.at[GR_CSV_COLUMNS] = describe_columns(t, width);
    result.at[GR_CSV_BYTES] = gr_from_data(t->strings.bytes, GR_INTS(starts[count]), GR_UINT8);
    result.at[GR_CSV_STARTS] = gr_from_data(starts, GR_INTS(count + 1), GR_INT64);
    result.at[GR_CSV_GUESS] = gr_from_data(&t->guess, GR_SCALAR, GR_INT64);
    return result;
}

gr_tensors gr_read_csv(const char *path, const gr_csv_options *options) {
    gr_tensors result = {0};
    if (gr_failed() || !gr_untraced("use files")) return result;
    gr_span text = gr_read_text(path, options->encoding, options->max_bytes);
    if (gr_failed()) return result;
    cut_footer(&text, options->footer);
    *text.end = '\n';
    csv_buffer buffer = {0};
    csv_scanner s = {options, &buffer, text.begin, text.end, .next_line = 1};
    table t = {options};
    csv_top kind = gr_csv_find_table(&s);
    if (start_table(&t, s, kind)) result = read_table(&t);
    free(buffer.cells);
    gr_csv_free_strings(&t.strings);
    return gr_failed() ? (gr_tensors){0} : result;
}
