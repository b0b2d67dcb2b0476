/* Reading CSV, for Lua. */
#include "bindings/io/csv.h"

#include "bindings/tensor/handles.h"
#include "runtime/io/csv/csv.h"

int grb_read_csv(grb_state *state, const char *path, const grb_csv_options *given) {
    gr_csv_options options = {
        .max_bytes = (int64_t)given->max_bytes,
        .encoding = given->encoding,
        .separator = *given->separator,
        .decimal = *given->decimal,
        .header = given->header,
        .keep_blank_rows = given->keep_blank_rows,
        .row_names = given->row_names,
        .quotes = given->quotes,
        .no_usual_missing = !given->usual_missing,
        .has_skip = given->skip >= 0,
        .has_footer = given->footer >= 0,
        .skip = (int64_t)given->skip,
        .footer = (int64_t)given->footer,
        .drop = given->drop,
        .drop_count = given->drop_count,
        .names = {given->names, given->name_count},
        .text = {given->text, given->text_count},
        .numbers = {given->numbers, given->number_count},
        .missing = {given->missing, given->missing_count},
    };
    size_t mark = grb_begin(state);
    return grb_end(state, mark, gr_read_csv(path, &options));
}

double grb_csv_string(grb_state *state, double bytes, double starts, double index,
                      const char **text) {
    size_t mark = grb_begin(state);
    const gr_tensor *joined = grb_tensor(state, bytes), *places = grb_tensor(state, starts);
    if (!(index >= 0 && index + 1 < (double)gr_numel(places))) gr_fail("no string %g", index);
    if (grb_end(state, mark, GRB_NOTHING) < 0) return -1;
    const int64_t *start = (const int64_t *)places->data + (int64_t)index;
    *text = (const char *)joined->data + start[0];
    return (double)(start[1] - start[0]);
}
