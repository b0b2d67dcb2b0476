/* Finding the separator, the titles and the header from a file's first rows. Where those rows allow
 * two readings, this fails and names the option that decides. */
#include <math.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/io/csv/internal.h"

enum { SAMPLE_ROWS = 200, SAMPLE_BYTES = 1 << 22, FIRST_YEAR = 1800, LAST_YEAR = 2200 };
enum { SHORT_RUN = 4 }; /* of numbers that may rise evenly by chance */

typedef struct sample_row {
    csv_scanner place; /* from which the next row is this one */
    int count, used, filled, numbers;
    csv_kind first; /* of its first cell */
    int quoted;     /* cells */
    bool comment, faulty, after_blank;
} sample_row;

typedef struct tally {
    int numbers, words;
} tally;

/* The first rows that are not blank, as one separator cuts them. */
typedef struct sample {
    sample_row rows[SAMPLE_ROWS];
    int count;
    int width, used; /* the commonest count of cells, and how many of those any such row uses */
    int agreeing;    /* the sound rows of that width */
    double numeric;  /* the share of their cells that are numbers */
    tally *columns;
} sample;

static csv_value value_at(const csv_scanner *s, int column) {
    if (column >= s->count) return (csv_value){.kind = CSV_MISSING};
    return gr_csv_value(s->buffer->cells[column], s->options->decimal, s->options);
}

/* Reads a row again. That spoils the cells of any other. */
static csv_scanner reread(const sample_row *row) {
    csv_scanner s = row->place;
    if (!gr_csv_next_row(&s)) s.count = s.used = 0;
    return s;
}

static long long line_of(const sample_row *row) { return reread(row).line; }

/* ---- The separator ---- */

static void take_rows(sample *p, csv_scanner s) {
    const char *begin = s.at;
    bool after_blank = false;
    for (csv_scanner place = s; p->count < SAMPLE_ROWS && gr_csv_next_row(&s); place = s) {
        if (s.used > 0) {
            sample_row row = {place,
                              s.count,
                              s.used,
                              .first = value_at(&s, 0).kind,
                              .faulty = s.fault,
                              .after_blank = after_blank};
            for (int j = 0; j < s.used; j++) {
                row.filled += !csv_is_empty(s.buffer->cells[j]);
                row.quoted += s.buffer->cells[j].quoted;
                row.numbers += value_at(&s, j).kind == CSV_NUMBER;
            }
            /* "#1 fan,3" is a row of data, even among rows of another width. */
            row.comment = *place.at == '#' &&
                          (row.numbers == 0 || s.separator == ' ' || strchr("# \t", place.at[1]));
            p->rows[p->count++] = row;
        }
        after_blank = s.used == 0;
        if (p->count > 2 && s.at - begin > SAMPLE_BYTES) break;
    }
}

static int rows_of_width(const sample *p, int width) {
    int count = 0;
    for (int i = 0; i < p->count; i++) count += p->rows[i].count == width;
    return count;
}

/* One column, unless most rows have several cells, counting from the first that does. */
static int commonest_width(const sample *p) {
    int width = 1, most = 0, several = 0, since = 0;
    for (int i = 0; i < p->count; i++) {
        int count = p->rows[i].count;
        bool cut = count > 1 && !(p->rows[i].comment && i + 1 < p->count);
        several += cut;
        since += several > 0;
        if (cut && rows_of_width(p, count) >= most) most = rows_of_width(p, width = count);
    }
    return 2 * several > since ? width : 1;
}

static void take_sample(sample *p, csv_scanner s, char separator) {
    memset(p, 0, sizeof *p);
    s.separator = separator;
    take_rows(p, s);
    p->width = commonest_width(p);
    double numbers = 0, cells = 0;
    for (const sample_row *row = p->rows; row < p->rows + p->count; row++) {
        if (row->count != p->width) continue;
        p->used = (int)gr_max(p->used, row->used);
        p->agreeing += !row->faulty;
        numbers += row->numbers;
        cells += row->filled;
    }
    p->numeric = cells > 0 ? numbers / cells : 0;
}

/* R's write.table quotes each name, the rows' too, but no number. Its header is one cell short. */
static bool has_row_names(const sample *p, const sample_row *top) {
    gr_csv_choice choice = top->place.options->row_names;
    if (choice != GR_CSV_DETECT) return choice == GR_CSV_YES;
    const sample_row *next = top + 1;
    if (next == p->rows + p->count || top->place.options->header == GR_CSV_NO) return false;
    return top->quoted == top->count && next->count == top->count + 1 &&
           next->used == next->count && next->quoted < next->count && next->numbers > 0 &&
           reread(next).buffer->cells[0].quoted;
}

/* Spaces are in any prose, so they separate only a regular table that is mostly numbers; and not
 * where they follow another separator, as in "1, 2". */
static bool is_spaced_table(const sample *p) {
    for (const sample_row *row = p->rows + has_row_names(p, p->rows); row < p->rows + p->count;
         row++)
        if (row->count != p->width && !row->comment) return false;
    const sample_row *last = &p->rows[p->count - 1];
    csv_cell first = reread(last).buffer->cells[0];
    return 2 * last->numbers >= p->width && (csv_is_empty(first) || !strchr(",;|", first.end[-1]));
}

/* The separator that gives the most rows of one width, and then the most numbers. */
static char detect_separator(sample *p, csv_scanner s) {
    char best = ',', rival = 0;
    double best_score = -1;
    for (const char *candidate = "\t;|, "; *candidate; candidate++) {
        take_sample(p, s, *candidate);
        if (p->width == 1 || (*candidate == ' ' && !is_spaced_table(p))) continue;
        double score = 2 * p->agreeing + p->numeric;
        if (score == best_score && best != '\t' && *candidate != ' ') rival = *candidate;
        if (score > best_score) best = *candidate, best_score = score, rival = 0;
    }
    if (rival)
        gr_fail("line %lld could be cut at '%c' or at '%c'; say which with the option 'separator'",
                line_of(p->rows), best, rival);
    /* The last sample is that of spaces. One word and one number may be a cell such as "5 min". */
    if (best == ' ' && p->width == 2 && p->rows[p->count - 1].numbers == 1 &&
        !has_row_names(p, p->rows))
        gr_fail("line %lld could be two cells or one; say which with separator = \" \" or "
                "separator = \";\"",
                line_of(&p->rows[p->count - 1]));
    return best;
}

/* Takes the line "sep=;", by which a file tells Excel. */
static char take_declared_separator(csv_scanner *s) {
    const char *at = s->at + (*s->at == '"');
    if (s->end - at < 5 || memcmp(at, "sep=", 4) != 0 || !strchr(",;\t| :", at[4])) return 0;
    if (!strchr("\r\n", at[5 + strspn(at + 5, "\",;\t| ")])) return 0;
    gr_csv_skip_line(s);
    return at[4];
}

/* ---- The header ---- */

static bool fits(const sample *p, const sample_row *row) {
    return row->count >= p->used && row->used <= p->width;
}

/* What each column has, from a row on. NULL on failure. */
static tally *tally_columns(const sample *p, const sample_row *row) {
    tally *columns = gr_scratch((size_t)p->width, sizeof *columns);
    for (; columns && row < p->rows + p->count; row++) {
        if (!fits(p, row)) continue;
        csv_scanner s = reread(row);
        for (int j = 0; j < s.used; j++) {
            csv_kind kind = value_at(&s, j).kind;
            columns[j].numbers += kind == CSV_NUMBER;
            columns[j].words += kind == CSV_WORD;
        }
    }
    return columns;
}

/* What a row has in the columns that are mostly numbers. */
typedef struct evidence {
    int columns, words, numbers;
} evidence;

static evidence evidence_of(const sample *p, const sample_row *row) {
    evidence e = {0};
    csv_scanner s = reread(row);
    for (int j = 0; j < p->width; j++) {
        if (p->columns[j].numbers < gr_max(1, p->columns[j].words)) continue;
        csv_kind kind = value_at(&s, j).kind;
        e.columns++;
        e.words += kind == CSV_WORD;
        e.numbers += kind == CSV_NUMBER;
    }
    return e;
}

/* The only proof of a header is words above numbers. Codes such as 250 and V01 prove nothing. */
static bool names_numbers(const sample *p, const sample_row *row) {
    if (!fits(p, row) || evidence_of(p, row).words <= row->numbers) return false;
    const tally *below = tally_columns(p, row + 1);
    csv_scanner s = reread(row);
    for (int j = 0; below && j < p->width; j++)
        if (value_at(&s, j).kind == CSV_WORD && below[j].numbers > 0 &&
            csv_are_strays(below[j].words, below[j].numbers))
            return true;
    return false;
}

/* What the numbers of a row have in common. */
typedef struct pattern {
    bool years, positions; /* such as 2019, 2021; and 0, 1, 2 */
    bool steps;            /* three or more that rise evenly, such as 400, 410, 420 */
    bool fractions;        /* some are not whole */
} pattern;

static pattern pattern_of(const sample_row *row) {
    pattern all = {row->numbers > 0, row->numbers > 0, row->numbers > 2};
    csv_scanner s = reread(row);
    double last = 0, step = 0;
    for (int j = 0, seen = 0; j < s.used; j++) {
        csv_value v = value_at(&s, j);
        if (v.kind != CSV_NUMBER) continue;
        if (seen == 1) step = v.number - last;
        all.years &= v.whole && v.number >= FIRST_YEAR && v.number <= LAST_YEAR;
        all.positions &= v.whole && v.number == seen;
        all.steps &= seen == 0 || fabs(v.number - last - step) < step / 1000;
        all.fractions |= v.number != trunc(v.number);
        last = v.number;
        seen++;
    }
    return all;
}

/* Whether a row's numbers could be names: they have a pattern that the next row's lack. */
static bool has_numbered_names(const sample *p, const sample_row *row) {
    if (row + 1 == p->rows + p->count) return false;
    pattern top = pattern_of(row), below = pattern_of(row + 1);
    bool has_corner = row->first != CSV_NUMBER, is_long = row->numbers > SHORT_RUN;
    if (top.positions && (row->first == CSV_MISSING || (row->numbers > 1 && below.fractions)))
        return true;
    if (top.years && !below.years) return has_corner || row->numbers > 1;
    return top.steps && !below.steps && (has_corner || is_long || below.fractions > top.fractions);
}

static csv_top classify_first_row(const sample *p, const sample_row *row) {
    const gr_csv_options *options = row->place.options;
    if (options->header != GR_CSV_DETECT)
        return options->header == GR_CSV_YES ? CSV_HEADER : CSV_DATA;
    /* A row that given names replace would leave no trace, so that takes the option. */
    if (!options->names.count && names_numbers(p, row)) return CSV_HEADER;
    evidence e = evidence_of(p, row);
    if (e.words > 0 || e.numbers == 0 || has_numbered_names(p, row))
        gr_fail("line %lld could be the columns' names or the first row; say which with header = "
                "true or header = false",
                line_of(row));
    return CSV_DATA;
}

/* ---- Titles ---- */

/* A title, a note or a row of group names: it has another width, or gaps and no data. */
static bool may_be_title(const sample *p, const sample_row *row) {
    if (!fits(p, row)) return row->first != CSV_NUMBER || row->filled == 1;
    if (row->filled >= p->used - (row->first == CSV_MISSING)) return false;
    return row->numbers == 0 || (row->filled <= 2 && row->first == CSV_WORD);
}

/* Lines are passed over as titles only if a header clearly follows, and no cell of theirs is a
 * number, which could be data. */
static bool are_titles(const sample *p, const sample_row *row, const sample_row *header) {
    for (; row < header; row++)
        if (row->numbers > 0 && !row->comment) return false;
    return header->place.options->header != GR_CSV_NO && names_numbers(p, header);
}

static const sample_row *first_of_table(const sample *p) {
    const sample_row *first = p->rows, *last = p->rows + p->count - 1;
    while (first < last && first->comment && !fits(p, first)) first++;
    const sample_row *full = first, *fitting = first;
    while (full < last && may_be_title(p, full)) full++;
    while (fitting < full && !fits(p, fitting)) fitting++;
    bool all_words = fits(p, full) && full->numbers == 0;
    if (full == first || are_titles(p, first, full)) return full;
    if (are_titles(p, first, fitting)) return fitting;
    if (has_row_names(p, first)) return first;
    bool may_be_header = all_words && (first->filled == 1 || full->after_blank);
    if (fitting == first && !may_be_header && !names_numbers(p, full)) return first;
    const char *other =
        first->count == 1 ? "skip = 0 and a separator that is in no cell, such as \";\""
        : first->count + 1 == full->count
            ? "skip = 0; or row_names = true for a header that does not name the first column"
            : "skip = 0";
    gr_fail("line %lld fills %d cell%s, but line %lld has %d; if it is a title give skip = %lld, "
            "and if not, %s",
            line_of(first), first->filled, first->filled == 1 ? "" : "s", line_of(full),
            full->count, line_of(full) - 1, other);
    return first;
}

static void refuse_second_header(const sample *p, const sample_row *first) {
    for (const sample_row *row = first + 1; row < p->rows + p->count; row++) {
        if (!row->after_blank || row->numbers > 0 || !fits(p, row)) continue;
        evidence e = evidence_of(p, row);
        if (e.words > 0 && e.words == e.columns)
            gr_fail("line %lld looks like a header, but so does line %lld; give skip = %lld to "
                    "start at the later, or skip = %lld",
                    line_of(first), line_of(row), line_of(row) - 1, line_of(first) - 1);
    }
}

csv_top gr_csv_find_table(csv_scanner *s) {
    sample *p = gr_scratch(1, sizeof *p);
    if (!p) return CSV_DATA;
    const gr_csv_options *options = s->options;
    char separator = take_declared_separator(s);
    while (s->next_line <= options->skip && s->at < s->end) gr_csv_skip_line(s);
    if (options->separator) separator = options->separator;
    if (!separator) separator = detect_separator(p, *s);
    take_sample(p, *s, separator);
    if (!GR_REQUIRE(p->count > 0, "it is empty")) return CSV_DATA;
    p->columns = tally_columns(p, p->rows);
    if (!p->columns) return CSV_DATA;
    bool is_placed = options->has_skip || options->row_names == GR_CSV_YES;
    const sample_row *first = is_placed ? p->rows : first_of_table(p);
    if (!is_placed) refuse_second_header(p, first);
    csv_top kind = has_row_names(p, first) ? CSV_SHORT_HEADER : classify_first_row(p, first);
    /* With no header or title above them, blank rows at the top may be data. */
    if (kind == CSV_DATA && first == p->rows) s->separator = separator;
    else *s = first->place;
    return kind;
}
