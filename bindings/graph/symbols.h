/* What grain.symbol calls through the FFI. bridge.h gives the conventions. It is not public. */
#ifndef GRAIN_SYMBOLS_H
#define GRAIN_SYMBOLS_H

#include "bindings/bridge.h"
#include "runtime/io/json/json.h"

#pragma GCC visibility push(default)

/* ---- Ops ---- */

typedef struct grb_param_info {
    const char *name;
    double fallback;
    bool positional_list, spread, of_elementwise_op;
} grb_param_info;

/* Describes parameter `index` of an op, from 0. False after the last. */
bool grb_op_param(const gr_op *op, int index, grb_param_info *info);
/* As grb_invoke, but only checks the arguments. */
int grb_check_call(grb_state *state, const gr_op *op, const grb_arg *args, int count,
                   const double *values);

/* ---- Tensors ---- */

bool grb_is_leaf(grb_state *state, double id);
/* How often the tensor's memory has been written. */
double grb_version(grb_state *state, double id);
/* The state of a device's random stream. */
int grb_random_state(grb_state *state, const char *device);

/* ---- Documents. What these leave in their last argument lasts until the next of them. ---- */

int grb_parse_document(grb_state *state, const char *text, double length, const gr_json **document);
int grb_write_document(grb_state *state, const gr_json *document, const char **text);
/* The results are each node's stored value, or nil. */
int grb_load_model(grb_state *state, const char *path, const gr_json **document);
/* Frees that sooner. */
void grb_forget_document(void);
int grb_from_bytes(grb_state *state, const char *bytes, double length);

#pragma GCC visibility pop
#endif
