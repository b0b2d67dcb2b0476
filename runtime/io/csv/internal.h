/* What the parts of the CSV reader share: rows, cells, the layout and the strings. */
#pragma once

#include "kernels/common/kernel.h"
#include "runtime/io/csv/csv.h"
#include "runtime/io/text.h"

enum { CSV_MAX_COLUMNS = 1 << 20 };

/* Whether a column's words are so few among its numbers that they are taken for mistakes. */
static inline bool csv_are_strays(int64_t words, int64_t numbers) {
    enum { NUMBERS_PER_STRAY = 20, FEW = 3 };
    return numbers >= (words == 1 ? FEW : words * NUMBERS_PER_STRAY);
}

/* ---- Rows (rows.c) ---- */

/* Without the quotes or the spaces around it. Doubled quotes are still doubled. */
typedef struct csv_cell {
    const char *begin, *end;
    bool quoted;
} csv_cell;

/* Memory for one row's cells, which its owner frees. */
typedef struct csv_buffer {
    csv_cell *cells;
    size_t capacity;
} csv_buffer;

/* A place in a text, and the row that was read last. A copy marks a place to come back to. */
typedef struct csv_scanner {
    const gr_csv_options *options;
    csv_buffer *buffer;
    const char *at, *end; /* *end is a newline */
    int64_t next_line;
    int dropped;    /* how many of the options' `drop` lie behind */
    char separator; /* a space stands for any run of blanks */

    int64_t line;
    int count, used;   /* of cells, and of those up to the last that is not empty */
    const char *fault; /* what is wrong with the row's quotes, if anything */
} csv_scanner;

/* False at the end, and on failure. */
bool gr_csv_next_row(csv_scanner *s);
/* Moves past a line, whatever quotes it has. */
void gr_csv_skip_line(csv_scanner *s);
/* False, after failing, if the row has a fault. */
bool gr_csv_check_row(const csv_scanner *s);

static inline bool csv_is_empty(csv_cell cell) { return cell.begin == cell.end; }

/* The arguments of "%.*s" for a cell in a message. */
#define CSV_SHOWN(cell) gr_csv_shown_length(cell), (cell).begin

/* ---- Cells (cells.c) ---- */

typedef enum csv_kind {
    CSV_MISSING,
    CSV_WORD,
    CSV_PLACEHOLDER, /* such as "-", or NA in quotes: missing among numbers, and otherwise a word */
    CSV_NUMBER
} csv_kind;

/* What is rare in a cell. */
typedef enum csv_trait {
    CSV_DOUBTFUL = 1,   /* its mark might be one of thousands, as in 1,234 */
    CSV_CODE = 2,       /* it has leading zeroes that a number would lose, as 007 and 03.5 have */
    CSV_ZERO_FIRST = 4, /* it has a leading zero, if only as a month has */
    CSV_LARGE = 8,      /* it is whole and above 2^53, where doubles skip whole numbers */
    CSV_ROUNDED = 16,   /* as a double it would lose digits before the decimal mark */
    CSV_LISTED = 32     /* it is missing because the option says so */
} csv_trait;

/* Small enough to be returned in registers. */
typedef struct csv_value {
    csv_kind kind;
    char decimal;   /* the decimal mark that the number shows or implies, or 0 */
    bool whole;     /* it is written with no mark and no exponent */
    uint8_t places; /* digits after the decimal mark, without an exponent */
    uint8_t traits;
    double number;
} csv_value;

/* `decimal` is the file's decimal mark, or 0 to take either. */
csv_value gr_csv_value(csv_cell cell, char decimal, const gr_csv_options *options);
csv_cell gr_csv_trim(csv_cell cell);
/* Padded with zeroes, so that comparing takes one step. An empty one ends a list. */
typedef char csv_keyword[16];
bool gr_csv_is_among(csv_cell cell, const csv_keyword *list, bool any_case);
int gr_csv_shown_length(csv_cell cell);

/* ---- The layout (layout.c) ---- */

typedef enum csv_top {
    CSV_DATA,
    CSV_HEADER,
    CSV_SHORT_HEADER /* it has no cell for the first column, which names the rows, as R writes it */
} csv_top;

/* Finds the separator and moves `s` to the table's first row. Returns what that is. */
csv_top gr_csv_find_table(csv_scanner *s);

/* ---- Distinct strings (strings.c) ---- */

typedef struct csv_strings {
    char *bytes;
    int64_t *starts; /* one more than `count` */
    struct csv_slot *slots;
    size_t count, bytes_capacity, starts_capacity, slot_count;
} csv_strings;

/* The index of a cell's text, which is added if it is new; -1 on failure. */
int64_t gr_csv_intern(csv_strings *strings, csv_cell cell);
/* Prefetches the memory that interning a cell will need, which is slow for many strings. */
void gr_csv_prefetch(const csv_strings *strings, csv_cell cell);
void gr_csv_free_strings(csv_strings *strings);

static inline csv_cell csv_string(const csv_strings *strings, int64_t index) {
    const int64_t *start = strings->starts + index;
    return (csv_cell){strings->bytes + start[0], strings->bytes + start[1], false};
}
