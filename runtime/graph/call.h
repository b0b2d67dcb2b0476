/* Between a call of an op and its node in a graph's JSON, in both directions. */
#pragma once

#include "runtime/core/json_tree.h"
#include "runtime/dispatch/invoke.h"

#define GR_JSON_OF_NUMBER(value) ((gr_json){GR_JSON_NUMBER, .number = (double)(value)})
#define GR_JSON_OF_TEXT(value) ((gr_json){GR_JSON_TEXT, .text = (value)})

/* A result of a node. JSON writes it as {"node": n, "result": r}. */
typedef struct gr_reference {
    int node, result;
} gr_reference;

gr_reference gr_reference_in(const gr_json *record);
void gr_add_reference(gr_json *parent, const char *key, gr_reference reference);

/* Gives the reference to a tensor, or to a number if `x` is NULL. For a number that is just a
 * number, its node is -1. */
typedef gr_reference gr_referrer(void *context, gr_tensor *x, double number);
/* The node of a call: its "op", and its "args" by name. The caller frees it. */
gr_json gr_write_call(const gr_matched *m, bool in_place, gr_referrer *refer, void *context);

typedef struct gr_call_mode {
    gr_tensor *(*resolve)(void *context, gr_reference reference);
    void *context;
    gr_device device; /* for an op that has no input tensor; GR_NO_DEVICE leaves it to the node */
    bool training;    /* if not, the argument that the node "follows" is false or 0 */
    bool only_checks; /* the arguments are checked, and nothing runs */
} gr_call_mode;

/* Applies the op that a node names. */
gr_tensors gr_run_call(const gr_json *node, const gr_call_mode *mode);
