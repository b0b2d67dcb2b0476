/* Other tools' files, for the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"

typedef enum grb_exchange_format { GRB_SAFETENSORS, GRB_NPY, GRB_NPZ } grb_exchange_format;

/* Reads the tensor named `only`, or all for NULL. Without data, the results have only shapes and
 * dtypes. Points `texts`, until the next read, at their names and then at the key and the text of
 * each of the file's notes. A zero byte ends each. */
int grb_exchange_read(grb_state *state, grb_exchange_format format, const char *path,
                      const char *only, bool with_data, const char **texts, int *note_count);
/* `texts` has the same form. */
int grb_exchange_write(grb_state *state, grb_exchange_format format, const char *path,
                       const char *texts, const double *ids, int count, int note_count);

/* A token of runtime/io/t7/t7.h, with its text replaced by a place in `texts`, or by -1. */
typedef struct grb_t7_token {
    int kind;
    double number, text;
} grb_t7_token;

typedef struct grb_t7 {
    int count;
    const grb_t7_token *tokens;
    const char *texts;
} grb_t7;

/* The results are the tensors. The rest lasts until the next read, or grb_forget_exchange. */
int grb_read_t7(grb_state *state, const char *path, bool with_data, grb_t7 *t7);
void grb_forget_exchange(void);
