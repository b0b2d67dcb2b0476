/* Reading CSV, for the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"

/* gr_csv_options, in Lua's types. A `skip` or `footer` below 0 is absent. */
typedef struct grb_csv_options {
    double max_bytes, skip, footer;
    const char *encoding, *separator, *decimal, *names, *text, *numbers, *missing;
    const double *drop;
    int name_count, text_count, number_count, missing_count, drop_count;
    int header, row_names, quotes, keep_blank_rows; /* 0 to detect, 1 for yes, 2 for no */
    bool usual_missing;
} grb_csv_options;

/* The results are those of gr_read_csv. */
int grb_read_csv(grb_state *state, const char *path, const grb_csv_options *options);
/* Points `text` at string `index`, from 0, of a CSV's bytes and starts. Returns its length. */
double grb_csv_string(grb_state *state, double bytes, double starts, double index,
                      const char **text);
