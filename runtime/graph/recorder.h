/* The recorder, which turns the ops that a model calls into a graph, for grain.export. A context
 * has at most one recording at a time. Without one, the last four functions do nothing. */
#pragma once

#include "runtime/core/context.h"
#include "runtime/graph/call.h"

/* Returns copies of the examples, which are the graph's first nodes. Bit n of `dynamic[i]` says
 * that axis n of example i may have any size. */
gr_tensors gr_record_begin(gr_tensors examples, const int *dynamic);
/* Fills in the "nodes" and "outputs" of `document`. Returns two tensors for each variable after the
 * inputs: the one that the model used, and a copy from that time. */
gr_tensors gr_record_outputs(gr_tensors outputs, gr_json *document);
void gr_record_end(void);
/* Says whether the model is inside `no_grad`, and returns the previous setting. The gradient mode
 * cannot tell, since it is off for the whole recording. Without a recorder it does nothing. */
bool gr_record_no_grad(struct gr_recorder *r, bool on);
/* The same for whether the model has turned autocast off, rather than never turned it on. */
bool gr_record_autocast_off(struct gr_recorder *r, bool off);

/* Whether `x` is an input or a result. If so, the graph is held to its rank and its dtype. */
bool gr_record_description(const gr_tensor *x);
/* Fails if the values of `x` may differ in another run. */
void gr_record_read(const gr_tensor *x);
/* Notes a tensor that the runtime made other than by an op. Only a constant may be used. */
void gr_record_outsider(gr_tensor *x, bool is_constant);
/* The number to pass to an op for a result of axis_size or size_arithmetic. */
double gr_size_argument(int64_t recorded, double size);
