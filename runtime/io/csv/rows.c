/* Cutting text into rows and cells, as RFC 4180 says, but with any separator and line end. */
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/io/csv/internal.h"

static bool ends_line(char c) { return c == '\n' || c == '\r'; }

static const char *skip_blanks(const char *at, char separator) {
    while (*at == ' ' || (*at == '\t' && separator != '\t')) at++;
    return at;
}

static const char *cell_end(const char *at, char separator) {
    if (separator == ' ') return at + strcspn(at, " \t\r\n");
    while (*at != separator && !ends_line(*at)) at++;
    return at;
}

static void end_line(csv_scanner *s, const char *at) {
    s->at = at < s->end ? at + gr_line_end(at, s->end) : s->end;
    s->next_line++;
}

void gr_csv_skip_line(csv_scanner *s) { end_line(s, cell_end(s->at, '\n')); }

/* Reads from an opening quote, and returns where the cell ends. After a fault it goes on as well as
 * it can, since the row may be a title, or the separator a wrong guess. */
static const char *read_quoted(csv_scanner *s, const char *open, csv_cell *cell) {
    const char *close = open + 1;
    bool has_lines = false;
    for (; close < s->end && (*close != '"' || close[1] == '"'); close += 1 + (*close == '"'))
        has_lines |= ends_line(*close);
    if (close < s->end) {
        const char *after = s->separator == ' ' ? close + 1 : skip_blanks(close + 1, s->separator);
        if (cell_end(after, s->separator) == after) {
            if (has_lines) s->next_line += gr_count_lines(open, close);
            *cell = (csv_cell){open + 1, close, true};
            return after;
        }
    }
    s->fault = close < s->end ? "text follows a closing quote" : "a quote is never closed";
    *cell = (csv_cell){open, cell_end(has_lines || close == s->end ? open : close, s->separator)};
    return cell->end;
}

static const char *read_cell(csv_scanner *s, const char *at, csv_cell *cell) {
    if (*at == '"' && s->options->quotes != GR_CSV_NO) return read_quoted(s, at, cell);
    const char *end = cell_end(at, s->separator);
    *cell = (csv_cell){at, end, false};
    /* Most cells start and end with plain characters, and need no call. */
    if (at < end && ((signed char)*at <= ' ' || (signed char)end[-1] <= ' '))
        *cell = gr_csv_trim(*cell);
    return end;
}

static void skip_dropped_lines(csv_scanner *s) {
    const gr_csv_options *o = s->options;
    for (; s->dropped < o->drop_count && o->drop[s->dropped] <= (double)s->next_line; s->dropped++)
        if (o->drop[s->dropped] == (double)s->next_line) gr_csv_skip_line(s);
}

static bool grow_cells(csv_scanner *s) {
    csv_buffer *b = s->buffer;
    return GR_REQUIRE(s->count < CSV_MAX_COLUMNS, "line %lld has more than the limit of %d cells",
                      (long long)s->line, CSV_MAX_COLUMNS) &&
           gr_reserve(&b->cells, &b->capacity, (size_t)s->count + 1, sizeof *b->cells);
}

bool gr_csv_next_row(csv_scanner *s) {
    skip_dropped_lines(s);
    if (s->at == s->end || !gr_keep_reading()) return false;
    s->line = s->next_line;
    s->count = s->used = 0;
    s->fault = NULL;
    for (const char *at = s->at;; at++) {
        if (s->count >= gr_min((int64_t)s->buffer->capacity, CSV_MAX_COLUMNS) && !grow_cells(s))
            return false;
        csv_cell *cell = &s->buffer->cells[s->count++];
        at = read_cell(s, skip_blanks(at, s->separator), cell);
        if (!csv_is_empty(*cell)) s->used = s->count;
        if (s->separator == ' ' && ends_line(*skip_blanks(at, ' '))) at = skip_blanks(at, ' ');
        if (ends_line(*at)) return end_line(s, at), true;
    }
}

bool gr_csv_check_row(const csv_scanner *s) {
    return GR_REQUIRE(!s->fault,
                      "line %lld: %s; double the quotes inside a cell, or give quotes = false if "
                      "they are plain characters",
                      (long long)s->line, s->fault);
}
