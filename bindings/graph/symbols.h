/* What grain.symbol calls through the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"
#include "runtime/io/json/json.h"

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
int grb_load_model(grb_state *state, const char *path, const char *bytes, double length,
                   const gr_json **document);
/* Frees that sooner. */
void grb_forget_document(void);

/* ---- Recording. See runtime/graph/recorder.h. ---- */

/* Checks a call, and gives its node without running it. A reference names the slot of a handle. */
int grb_write_call(grb_state *state, const gr_op *op, const grb_arg *args, int count,
                   const double *values, const gr_json **node);
int grb_record_begin(grb_state *state, const double *examples, const int *dynamic, int count);
/* With no outputs, it abandons the recording. */
int grb_record_end(grb_state *state, const double *outputs, int count, const gr_json **document);

typedef struct grb_size {
    double value, recorded;
} grb_size;

/* Reads a result of axis_size or size_arithmetic. False if it is just a number. */
bool grb_size_in(grb_state *state, double id, grb_size *size);
/* Writes the double that stands for the size in a call. Lua could not hold it. */
void grb_size_argument(grb_state *state, const grb_size *size, void *number);

/* As gr_lower. */
int grb_lower(grb_state *state, const gr_json *node, const double *given, int count,
              const char *kept, double true_count, const gr_json **listing);

/* ---- Evaluating. See runtime/graph/evaluator.h. ---- */

typedef struct gr_graph gr_graph;
typedef struct gr_evaluation gr_evaluation;

/* Copies a document that grain wrote, and does not validate it. */
gr_graph *grb_new_graph(const gr_json *document);
void grb_free_graph(gr_graph *graph);
gr_evaluation *grb_new_evaluation(const gr_graph *graph, const char *device, bool training);
void grb_free_evaluation(gr_evaluation *run);
int grb_evaluate(grb_state *state, gr_evaluation *run, int node);
int grb_supply(grb_state *state, gr_evaluation *run, int node, const double *ids, int count);
int grb_result(grb_state *state, gr_evaluation *run, int node, int result);
/* Whether that result is a number, as a dynamic size is. If so, it goes into `size`. */
bool grb_result_size(gr_evaluation *run, int node, int result, double *size);
