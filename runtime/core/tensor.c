/* The life of a tensor. */
#include "runtime/core/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/core/device.h"
#include "runtime/core/layout.h"
#include "runtime/core/pool.h"
#include "runtime/core/tracing.h"

/* Every count of elements is exact as a Lua number, and no count of bytes overflows. */
#define MAX_ELEMENTS 0x1p53

void (*gr_release_node)(struct gr_node *node);

static gr_tensor *new_tensor(const gr_view *view, gr_device device) {
    if (gr_failed()) return gr_poison();
    gr_tensor *x = malloc(sizeof *x);
    if (!x) return gr_fail_memory(sizeof *x);
    x->view = *view;
    memset(&x->storage, 0, offsetof(gr_tensor, mapped) - offsetof(gr_tensor, storage));
    x->device = device;
    x->refs = 1;
    return gr_pool_adopt(x);
}

gr_tensor *gr_describe(gr_ints shape, gr_dtype dtype, gr_device device) {
    if (shape.count < 0 || shape.count > GR_MAX_RANK)
        return gr_fail("a tensor has at most %d axes, not %d", GR_MAX_RANK, shape.count);
    if (dtype < 0 || dtype >= GR_DTYPE_COUNT) return gr_fail("unknown dtype %d", dtype);
    if (device < 0 || device >= GR_DEVICE_COUNT) return gr_fail("unknown device %d", device);
    gr_view view;
    view.data = NULL;
    view.dtype = dtype;
    view.rank = shape.count;
    view.is_number = false;
    int64_t extent = 1;
    for (int i = shape.count - 1; i >= 0; i--) {
        if (shape.at[i] < 0) return gr_fail("shape %s has a negative size", gr_ints_text(shape));
        if ((double)extent * (double)shape.at[i] >= MAX_ELEMENTS)
            return gr_fail("shape %s is too large", gr_ints_text(shape));
        view.shape[i] = shape.at[i];
        view.stride[i] = extent;
        extent *= gr_max(shape.at[i], 1);
    }
    return new_tensor(&view, device);
}

void gr_set_storage(gr_tensor *x, gr_storage *storage, int64_t offset) {
    gr_storage_retain(storage);
    gr_storage_release(x->storage);
    x->storage = storage;
    x->offset = offset;
    x->data =
        storage && storage->data ? (char *)storage->data + offset * gr_dtype_size(x->dtype) : NULL;
}

void gr_allocate(gr_tensor *x) {
    if (gr_failed()) return;
    x->storage = gr_storage_new((size_t)(gr_numel(x) * gr_dtype_size(x->dtype)), x->device);
    if (x->storage) x->data = x->storage->data;
    if (x->storage && gr_current_trace()->is_suspended) x->storage->serial = 1;
}

gr_tensor *gr_empty(gr_ints shape, gr_dtype dtype, gr_device device) {
    gr_tensor *x = gr_describe(shape, dtype, device);
    gr_allocate(x);
    return gr_failed() ? gr_poison() : x;
}

gr_tensor *gr_number(double value) {
    gr_tensor *x = new_tensor(&(gr_view){.dtype = GR_FLOAT64}, GR_CPU);
    if (gr_failed()) return x;
    x->is_number = true;
    x->number = value;
    x->data = &x->number;
    return x;
}

gr_tensor *gr_alias(const gr_tensor *x) {
    if (x->is_number) return gr_number(x->number);
    gr_tensor *alias = new_tensor(&x->view, x->device);
    if (gr_failed()) return alias;
    gr_set_storage(alias, x->storage, x->offset);
    gr_copy_mapped(alias, x);
    return alias;
}

gr_tensor *gr_retain(gr_tensor *x) {
    if (x && x->refs != GR_IMMORTAL) x->refs++;
    return x;
}

void gr_release(gr_tensor *x) {
    if (!x || x->refs == GR_IMMORTAL || --x->refs > 0) return;
    gr_storage_release(x->storage);
    if (x->node) gr_release_node(x->node);
    free(x);
}

gr_ints gr_shape(const gr_tensor *x) {
    gr_ints shape = {x->rank, {0}};
    for (int i = 0; i < x->rank; i++) shape.at[i] = x->shape[i];
    return shape;
}

int64_t gr_numel(const gr_tensor *x) { return gr_count(&x->view); }
gr_dtype gr_dtype_of(const gr_tensor *x) { return x->dtype; }
gr_device gr_device_of(const gr_tensor *x) { return x->device; }
