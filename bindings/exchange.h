/* Other tools' files, for the FFI. bridge.h gives the conventions. It is not public. */
#ifndef GRAIN_BINDINGS_EXCHANGE_H
#define GRAIN_BINDINGS_EXCHANGE_H

#include "bindings/bridge.h"

#pragma GCC visibility push(default)

typedef enum grb_exchange_format { GRB_SAFETENSORS } grb_exchange_format;

/* Also points `names` at the results' names, each ended by a zero byte, until the next call.
 * Without data, the results have only shapes and dtypes. */
int grb_exchange_read(grb_state *state, grb_exchange_format format, const char *path,
                      bool with_data, const char **names);
/* `names` has the same form. */
int grb_exchange_write(grb_state *state, grb_exchange_format format, const char *path,
                       const char *names, const double *ids, int count);

#pragma GCC visibility pop
#endif
