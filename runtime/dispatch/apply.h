/* Applying an op, and what `infer` and `decompose` use to declare their outputs. */
#pragma once

#include "runtime/dispatch/op.h"

#define GR_NO_INPUTS ((gr_tensors){0, NULL})
/* The first result of the op named `id`: GR_APPLY(gather, &attrs, x, index). */
#define GR_APPLY(id, attrs, ...) gr_apply(&gr_op_##id, attrs, GR_TENSORS(__VA_ARGS__))

gr_tensor *gr_apply(const gr_op *op, const void *attrs, gr_tensors in);
/* All the visible results. */
gr_tensors gr_apply_all(const gr_op *op, const void *attrs, gr_tensors in);
/* Those and the hidden ones, which an op that decomposes does not have. */
gr_tensors gr_apply_with_hidden(const gr_op *op, const void *attrs, gr_tensors in);
/* Allocates and computes the declared outputs of a call. False if it must decompose instead. */
bool gr_compute(gr_call *c);
/* Has an elementwise op write its result straight into `target`, unrecorded. */
gr_tensor *gr_apply_into(gr_tensor *target, const gr_op *op, const void *attrs, gr_tensors in);
/* Replaces the first input with the op's result, by the rules for gradients through writes. */
gr_tensor *gr_apply_in_place(const gr_op *op, const void *attrs, gr_tensors in);

/* Is called after each outermost op in anomaly mode. runtime/autograd/anomaly.c sets it. */
extern void (*gr_check_for_anomaly)(bool watching, gr_tensors results, gr_tensors inputs);

/* Errors carry the name of the outermost op. Between these two, that is the caller's business. */
void gr_enter(void);
void gr_leave(const char *name, const char *suffix);
const char *gr_outermost_name(void);
/* An op whose inputs are all numbers runs where the op that called it does. This sets that device,
 * and returns the previous one. */
gr_device gr_set_device_of_numbers(gr_device device);

/* Adds a result. In `infer`, one that already has storage is an input that the kernel writes. */
gr_tensor *gr_return(gr_call *c, gr_tensor *result);
/* Declares a row-major output; gr_set_order can then change its layout. */
gr_tensor *gr_output(gr_call *c, gr_ints shape, gr_dtype dtype);
/* Declares an output with the shape and memory order of `model`. */
gr_tensor *gr_output_like(gr_call *c, const gr_tensor *model, gr_dtype dtype);
/* Declares a view of the first input, which starts `skip` elements further into the storage. */
gr_tensor *gr_output_view(gr_call *c, gr_ints shape, const int64_t *stride, int64_t skip);
