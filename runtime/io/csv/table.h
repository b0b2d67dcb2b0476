/* The table that the CSV reader fills, and what it learns of each column on the way. */
#pragma once

#include "runtime/io/csv/internal.h"

enum { POINT, COMMA, MARKS };

/* The first cell of some kind. Its row, from 1, is 0 if there is none. */
typedef struct example {
    csv_cell cell;
    int64_t row;
} example;

typedef struct column {
    int64_t numbers, wholes, words, placeholders;
    example word, sure[MARKS], doubtful[MARKS];
    example code, large, rounded;       /* as in csv_value */
    example gap, other_gap;             /* missing cells, in two spellings that no option lists */
    int fewest_places, padded_places;   /* decimal places: the fewest, and the most that end in 0 */
    bool has_one_digit, has_zero_first; /* such as 7, and 07 */
    int64_t two_spellings[2];           /* rows that write one number differently */
    enum declared { UNDECLARED, AS_TEXT, AS_NUMBERS } declared;
    bool unnamed, spells_missing, is_text;
} column;

typedef struct table {
    const gr_csv_options *options;
    csv_scanner top, body; /* at the table's first row, and at the first of data */
    csv_strings strings;
    column *columns;
    int width, cells; /* columns, and cells in each line: a line may end in spare separators */
    int64_t model;    /* the line that the others must be like */
    int64_t rows, *lines;
    int64_t blank;           /* the first line that was left out, but may be a row of gaps */
    int64_t spanning;        /* the first line of the first row that takes several */
    int64_t totals, remarks; /* rows that start with "Total", and rows of one word and no more */
    example total, remark;   /* the last of the former, and the first of the latter */
    double *values;
} table;

static inline void csv_note(example *e, csv_cell cell, int64_t row) {
    if (!e->row) *e = (example){cell, row};
}

/* Moves to the next row of data, and notes what it passed. False at the end, and on failure. */
bool gr_csv_next_record(table *t, csv_scanner *s);

/* Column j's name becomes string j, and the options that name columns are applied. `header` has
 * the cells for the last `count` columns. */
void gr_csv_name_columns(table *t, const csv_cell *header, int count);

/* After the first pass, decides which columns are text, and fails on whatever allows two readings.
 * Returns the decimal mark, if the first pass took some mark of thousands for it; otherwise 0. */
char gr_csv_infer_types(table *t);
