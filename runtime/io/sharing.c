/* Tensors whose memory other code has too, by pointer. */
#include "runtime/core/layout.h"
#include "runtime/core/pool.h"
#include "runtime/core/tracing.h"

static const char *const SHARE = "share memory with other code";

/* Gives a described tensor these strides, if its elements can be addressed with them. */
static void set_strides(gr_tensor *x, const int64_t *strides) {
    double extent = 1;
    for (int axis = 0; axis < x->rank && !gr_failed(); axis++) {
        if (x->shape[axis] <= 1) continue; /* its stride means nothing, and DLPack allows any */
        if (strides[axis] < 0)
            gr_fail("a stride cannot be negative, but one is %lld", (long long)strides[axis]);
        x->stride[axis] = strides[axis];
        extent += (double)strides[axis] * (double)(x->shape[axis] - 1);
    }
    if (extent >= 0x1p53) gr_fail("the strides are too large");
}

gr_tensor *gr_from_pointer(void *data, gr_ints shape, const int64_t *strides, gr_dtype dtype,
                           void (*release)(void *owner), void *owner) {
    static double nothing;
    gr_tensor *x = gr_describe(shape, dtype, GR_CPU);
    if (gr_failed() || !gr_untraced(SHARE)) return gr_poison();
    int64_t size = gr_dtype_size(dtype);
    if (gr_numel(x) == 0) data = &nothing;
    else if (strides) set_strides(x, strides);
    if (gr_failed() || !GR_REQUIRE(data, "the pointer is NULL") ||
        !GR_REQUIRE((uintptr_t)data % (uintptr_t)size == 0,
                    "the address of %s elements must be a multiple of %d", gr_dtype_name(dtype),
                    (int)size))
        return gr_poison();
    x->storage = gr_storage_borrow(data, gr_numel(x) ? (size_t)(gr_extent(&x->view) * size) : 0);
    if (!x->storage) return gr_poison();
    x->data = data;
    x->storage->release = release;
    x->storage->owner = owner;
    return x;
}

void *gr_pointer(gr_tensor *x) {
    if (gr_failed() || !gr_untraced(SHARE) ||
        !GR_REQUIRE(x && x->storage && x->data, "this tensor has no memory"))
        return NULL;
    return x->data;
}

gr_ints gr_strides(const gr_tensor *x) {
    gr_ints strides = {x->rank, {0}};
    for (int axis = 0; axis < x->rank; axis++) strides.at[axis] = x->stride[axis];
    return strides;
}
