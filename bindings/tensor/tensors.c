/* A tensor's properties and values, to and from Lua. */
#include <math.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/layout.h"
#include "runtime/core/tracing.h"
#include "runtime/dispatch/invoke.h"
#include "runtime/dispatch/node.h"
#include "runtime/graph/recorder.h"
#include "runtime/ops/ops.h"

int grb_describe(grb_state *state, double id, grb_tensor_info *info) {
    const gr_tensor *x = grb_properties(state, id);
    info->rank = x->rank;
    for (int i = 0; i < x->rank; i++) info->shape[i] = (double)x->shape[i];
    info->numel = (double)gr_numel(x);
    info->dtype = gr_dtype_name(x->dtype);
    info->device = gr_device_name(x->device);
    info->requires_grad = x->requires_grad;
    info->is_mapped = x->n_mapped > 0;
    info->is_recorded = false;
    if (!grb_context(state)->recorder) return gr_failed() ? -1 : 0;
    size_t mark = grb_begin(state);
    info->is_recorded = gr_record_description(x);
    return grb_end(state, mark, GRB_NOTHING);
}

double grb_first_element(grb_state *state, double id) {
    const gr_tensor *x = grb_properties(state, id);
    return gr_failed() ? -1 : (double)(uintptr_t)x->data;
}

int grb_overlaps_itself(grb_state *state, double id) {
    const gr_tensor *x = grb_properties(state, id);
    return gr_failed() ? -1 : gr_overlaps_itself(x);
}

gr_ints grb_ints(const double *sizes, int rank) {
    gr_ints shape = {0};
    for (int i = 0; i < rank; i++) gr_ints_push(&shape, (int64_t)sizes[i]);
    return shape;
}

gr_dtype grb_dtype(const char *name) {
    gr_dtype dtype = GR_NO_DTYPE;
    gr_store_attr(&(gr_param)GR_INPUT(dtype, DTYPE), &(gr_arg){GR_ARG_TEXT, .text = name}, &dtype);
    return dtype;
}

int grb_placeholder(grb_state *state, const double *sizes, int rank, const char *dtype_name) {
    size_t mark = grb_begin(state);
    gr_tensor *x = gr_empty(grb_ints(sizes, rank), grb_dtype(dtype_name), GR_META);
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_from_values(grb_state *state, const double *values, const double *sizes, int rank,
                    const char *dtype_name) {
    size_t mark = grb_begin(state);
    gr_dtype dtype = grb_dtype(dtype_name);
    gr_tensor *x = gr_from_data(values, grb_ints(sizes, rank), GR_FLOAT64);
    if (!gr_failed()) gr_check_numbers_fit(dtype, values, gr_numel(x));
    x = gr_cast(x, dtype);
    gr_record_outsider(x, true);
    gr_error_context("tensor");
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_read(grb_state *state, double id, double *values, double count) {
    size_t mark = grb_begin(state);
    gr_tensor *x = grb_tensor(state, id);
    gr_record_read(x);
    if (GR_REQUIRE((double)gr_numel(x) == count, "a tensor of shape %s is not one number",
                   gr_shape_text(x)))
        gr_read(x, values, GR_FLOAT64);
    /* LuaJIT keeps its other types in the bits of NaNs, so it may see only the plain one. */
    for (int64_t i = 0; i < (int64_t)count && !gr_failed(); i++)
        if (isnan(values[i])) values[i] = NAN;
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_set_computed(grb_state *state, double id, bool on) {
    size_t mark = grb_begin_with_mapped(state);
    gr_storage *storage = grb_tensor(state, id)->storage;
    if (storage) storage->is_computed = on;
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_replace_data(grb_state *state, double id, double source) {
    size_t mark = grb_begin(state);
    gr_tensor *x = grb_tensor(state, id), *data = grb_tensor(state, source), *grad = gr_grad(x);
    if (!gr_failed() && x != data && gr_untraced("move a parameter") &&
        GR_REQUIRE(gr_is_leaf(x) && (!x->node || gr_is_float(data->dtype)),
                   "only the data of a leaf can be replaced, and floats only by floats")) {
        x->view = data->view;
        x->device = data->device;
        x->is_view = false;
        gr_set_storage(x, data->storage, data->offset);
        gr_set_grad(x, grad && gr_same_shape(grad, x) ? gr_to_device(grad, x->device) : NULL);
    }
    return grb_end(state, mark, GRB_NOTHING);
}
