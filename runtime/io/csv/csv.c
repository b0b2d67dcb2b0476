/* CSV as a matrix. One pass stores each cell as what it looks like, and learns what each column is.
 * A second is needed only for numbers among text, and for those whose marks were in doubt. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/core/tensor.h"
#include "runtime/core/tracing.h"
#include "runtime/io/csv/table.h"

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
        if (s->used > 0) return gr_csv_check_row(s);
    return false;
}

static bool fail_width(const csv_scanner *s, int64_t model, int cells) {
    gr_fail("line %lld has %d cell%s, but line %lld has %d%s; mend it, or give drop = { %lld }",
            (long long)s->line, s->count, s->count == 1 ? "" : "s", (long long)model, cells,
            s->count > cells ? " (a cell that holds the separator needs quotes)" : "",
            (long long)s->line);
    return false;
}

/* A row of bare separators, or a blank line in a single column, is how some programs write a row of
 * missing values, and how a spreadsheet writes an empty one. Only the former are ever quoted. */
static bool keeps_blank(const table *t, const csv_scanner *s) {
    gr_csv_choice choice = t->options->keep_blank_rows;
    return choice == GR_CSV_DETECT ? s->buffer->cells[0].quoted : choice == GR_CSV_YES;
}

bool gr_csv_next_record(table *t, csv_scanner *s) {
    for (int64_t blank = 0; gr_csv_next_row(s);) {
        if (s->used == 0 && s->count != t->cells) continue;
        if (s->used == 0 && !keeps_blank(t, s)) {
            if (!blank && t->options->keep_blank_rows == GR_CSV_DETECT) blank = s->line;
            continue;
        }
        if (!t->blank) t->blank = blank;
        if (!t->spanning && s->next_line > s->line + 1) t->spanning = s->line;
        if (!gr_csv_check_row(s)) return false;
        return (s->count == t->cells && s->used <= t->width) ||
               fail_width(s, t->model, s->count == t->cells ? t->width : t->cells);
    }
    return false;
}

static bool start_table(table *t, csv_scanner top, csv_top kind) {
    csv_scanner first = top;
    bool has_header = kind != CSV_DATA;
    if (!next_filled_row(&first)) return false;
    if (first.next_line > first.line + 1) t->spanning = first.line;
    t->top = top;
    t->body = has_header ? first : top;
    int row_names = kind == CSV_SHORT_HEADER;
    t->width = t->cells = first.count + row_names;
    t->model = first.line;
    csv_scanner second = first;
    if (has_header && next_filled_row(&second) && second.count != t->cells) {
        if (row_names)
            return gr_fail("line %lld has %d cells, but with row names it needs one more than the "
                           "%d of line %lld",
                           (long long)second.line, second.count, first.count,
                           (long long)first.line),
                   false;
        if (first.used > second.count || second.used > first.count)
            return fail_width(&second, first.line, first.count);
        t->width = (int)gr_min(first.count, second.count);
        t->cells = second.count;
        t->model = second.line;
    }
    int named = t->options->names.count;
    if (named >= first.used + row_names && named < t->width) t->width = named;
    t->columns = gr_scratch((size_t)t->width, sizeof *t->columns);
    if (!t->columns || !next_filled_row(&top)) return false;
    for (int j = 0; j < t->width; j++) t->columns[j].fewest_places = INT_MAX;
    gr_csv_name_columns(t, top.buffer->cells, has_header ? t->width - row_names : 0);
    return !gr_failed();
}

/* ---- The first pass ---- */

static void note_number(column *c, csv_cell cell, csv_value v, int64_t row) {
    c->numbers++;
    c->wholes += v.whole;
    c->has_one_digit |= cell.end - cell.begin == 1;
    if (v.decimal)
        csv_note(&(v.traits & CSV_DOUBTFUL ? c->doubtful : c->sure)[v.decimal == ','], cell, row);
    if (v.places) {
        c->fewest_places = (int)gr_min(c->fewest_places, v.places);
        if (v.places > c->padded_places && cell.end[-1] == '0') c->padded_places = v.places;
    }
    if (!v.traits) return;
    if (v.traits & CSV_CODE) csv_note(&c->code, cell, row);
    if (v.traits & CSV_LARGE) csv_note(&c->large, cell, row);
    if (v.traits & CSV_ROUNDED) csv_note(&c->rounded, cell, row);
    if (v.traits & CSV_ZERO_FIRST) c->has_zero_first = true;
}

static void note_gap(column *c, csv_cell cell, int64_t row) {
    csv_note(&c->gap, cell, row);
    ptrdiff_t length = cell.end - cell.begin;
    if (length != c->gap.cell.end - c->gap.cell.begin ||
        memcmp(cell.begin, c->gap.cell.begin, (size_t)length) != 0)
        csv_note(&c->other_gap, cell, row);
}

static void note_footer(table *t, csv_cell word, int used) {
    static const csv_keyword TOTALS[] = {
        "total", "total:", "totals", "grand total", "sum", "sum:", "summe", "gesamt", ""};
    if (gr_csv_is_among(word, TOTALS, true)) t->total = (example){word, t->rows}, t->totals++;
    else if (used == 1 && t->width > 1) csv_note(&t->remark, word, t->rows), t->remarks++;
}

static void first_pass(table *t) {
    int *words = gr_scratch((size_t)t->width, sizeof *words); /* their columns, in one row */
    for (csv_scanner s = t->body; words && gr_csv_next_record(t, &s);) {
        double *values = t->values + t->rows * t->width;
        t->lines[t->rows++] = s.line;
        int word_count = 0;
        for (int j = 0; j < t->width; j++) {
            csv_cell cell = s.buffer->cells[j];
            csv_value v = gr_csv_value(cell, t->options->decimal, t->options);
            column *c = &t->columns[j];
            values[j] = v.number;
            if (v.kind == CSV_NUMBER) {
                note_number(c, cell, v, t->rows);
            } else if (v.kind == CSV_WORD) {
                if (c->words++ == 0) c->word = (example){cell, t->rows};
                words[word_count++] = j;
                gr_csv_prefetch(&t->strings, cell);
            } else {
                c->placeholders += v.kind == CSV_PLACEHOLDER;
                c->spells_missing |= !csv_is_empty(cell);
                if (v.kind == CSV_MISSING && !(v.traits & CSV_LISTED)) note_gap(c, cell, t->rows);
            }
        }
        if (word_count > 0) note_footer(t, s.buffer->cells[words[0]], s.used);
        for (int k = 0; k < word_count; k++)
            values[words[k]] = (double)gr_csv_intern(&t->strings, s.buffer->cells[words[k]]);
    }
}

/* ---- The second pass ---- */

static bool needs_second_pass(const column *c, char decimal) {
    return c->is_text ? c->numbers + c->placeholders > 0 : decimal;
}

static void second_pass(table *t, char decimal) {
    bool needed = false;
    for (int j = 0; j < t->width; j++) needed |= needs_second_pass(&t->columns[j], decimal);
    double *values = t->values;
    for (csv_scanner s = t->body; needed && gr_csv_next_record(t, &s); values += t->width) {
        for (int j = 0; j < t->width; j++) {
            if (!needs_second_pass(&t->columns[j], decimal)) continue;
            csv_cell cell = s.buffer->cells[j];
            csv_value v = gr_csv_value(cell, decimal, t->options);
            bool is_string = t->columns[j].is_text && v.kind != CSV_MISSING;
            values[j] = is_string ? (double)gr_csv_intern(&t->strings, cell) : v.number;
        }
    }
}

/* Only a column that pads some numbers and not others can write one in two ways. */
static bool may_have_two_spellings(const column *c) {
    if (c->is_text || c->declared) return false;
    return c->padded_places > (c->wholes > 0 ? 0 : c->fewest_places) ||
           (c->has_zero_first && c->has_one_digit);
}

/* As numbers, 1.1 and 1.10 are equal. As categories, such as versions, they must not merge. */
static void find_two_spellings(table *t) {
    struct first_seen {
        int64_t row, length;
    } *firsts = NULL;
    size_t capacity = 0;
    csv_strings seen = {0};
    int open = 0;
    for (int j = 0; j < t->width; j++) open += may_have_two_spellings(&t->columns[j]);
    csv_scanner s = t->body;
    for (int64_t row = 1; open > 0 && gr_csv_next_record(t, &s); row++) {
        for (int j = 0; j < t->width; j++) {
            column *c = &t->columns[j];
            double key[] = {j, t->values[(row - 1) * t->width + j]};
            if (c->two_spellings[0] || isnan(key[1]) || !may_have_two_spellings(c)) continue;
            csv_cell cell = gr_csv_trim(s.buffer->cells[j]);
            struct first_seen here = {row, cell.end - cell.begin};
            int64_t fresh = (int64_t)seen.count;
            int64_t index = gr_csv_intern(&seen, (csv_cell){(char *)key, (char *)key + sizeof key});
            if (index < 0 || !gr_reserve(&firsts, &capacity, seen.count, sizeof *firsts)) break;
            if (index == fresh) firsts[index] = here;
            else if (firsts[index].length != here.length)
                c->two_spellings[0] = firsts[index].row, c->two_spellings[1] = row, open--;
        }
    }
    free(firsts);
    gr_csv_free_strings(&seen);
}

/* ---- The result ---- */

static gr_tensor *describe_columns(const table *t, int width) {
    gr_tensor *x = gr_empty(GR_INTS(width, 4), GR_INT64, GR_CPU);
    for (int j = 0; j < width && !gr_failed(); j++) {
        int64_t *entry = (int64_t *)x->data + 4L * j;
        entry[0] = t->columns[j].is_text;
        entry[1] = t->columns[j].word.row;
        memcpy(entry + 2, t->columns[j].two_spellings, sizeof t->columns[j].two_spellings);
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
    first_pass(t);
    second_pass(t, gr_csv_infer_types(t));
    find_two_spellings(t);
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
    return result;
}

/* What a file is that people mistake for a table, and what to do about it; or NULL. */
static const char *other_format(gr_span text) {
    if (GR_STARTS(text, "PK\3\4") || GR_STARTS(text, "\xd0\xcf\x11\xe0"))
        return "a workbook or a zip archive, not text; save it as CSV, or unpack it";
    if (GR_STARTS(text, "BZh91AY") || GR_STARTS(text, "\3757zXZ") ||
        GR_STARTS(text, "\x28\xb5\x2f\xfd"))
        return "compressed with bzip2, xz or zstd, of which none is read; unpack it, or use gzip";
    if (GR_STARTS(text, "PAR1\x15")) return "Parquet, not text; save it as CSV";
    if (GR_STARTS(text, "version https://git-lfs"))
        return "only Git LFS's pointer to the file; run git lfs pull";
    while (text.begin < text.end && gr_line_end(text.begin, text.end)) text.begin++;
    if (GR_STARTS(text, "<!DOCTYPE") || GR_STARTS(text, "<!doctype") || GR_STARTS(text, "<html"))
        return "a web page; download the raw file that the page shows";
    return NULL;
}

gr_tensors gr_read_csv(const char *path, const gr_csv_options *options) {
    gr_tensors result = {0};
    if (gr_failed() || !gr_untraced("use files")) return result;
    gr_span bytes = gr_read_unzipped(path, options->max_bytes, true);
    const char *other = other_format(bytes);
    if (other) gr_fail("it is %s", other);
    gr_span text = gr_decode_text(bytes, options->encoding, true);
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
