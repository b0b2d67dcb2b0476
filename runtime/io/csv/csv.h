/* Reading CSV and its relatives. docs/csv.md gives the rules. */
#pragma once

#include "grain.h"

/* Strings one after another, each ended by a zero byte. */
typedef struct gr_csv_words {
    const char *joined;
    int count;
} gr_csv_words;

typedef enum gr_csv_choice { GR_CSV_DETECT, GR_CSV_YES, GR_CSV_NO } gr_csv_choice;

/* All zeroes, but for `max_bytes`, mean that everything is detected. */
typedef struct gr_csv_options {
    int64_t max_bytes;
    const char *encoding;
    char separator, decimal;
    gr_csv_choice header, row_names, quotes, keep_blank_rows;
    bool no_usual_missing;
    bool has_skip, has_footer;
    int64_t skip, footer; /* lines to leave out at the top and at the bottom */
    const double *drop;   /* and others, by number, rising */
    int drop_count;
    gr_csv_words names, text, numbers, missing;
} gr_csv_options;

/* The tensors that gr_read_csv gives. */
enum {
    GR_CSV_CELLS,   /* float64, rows x columns: a number, a string's index, or NaN if missing */
    GR_CSV_LINES,   /* int64: the line on which each row starts, from 1 */
    GR_CSV_COLUMNS, /* int64, columns x 4: whether it is text; its first row that is no number; and
                       two rows that write one number differently. Rows count from 1; 0 is none. */
    GR_CSV_BYTES,   /* uint8: the distinct strings, in UTF-8, starting with the columns' names */
    GR_CSV_STARTS,  /* int64: where each string starts, and where the last ends */
    GR_CSV_TENSORS
};

gr_tensors gr_read_csv(const char *path, const gr_csv_options *options);
