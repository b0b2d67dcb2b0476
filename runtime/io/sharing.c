/* Tensors whose memory other code has too: by pointer, and through DLPack. */
#include <stdlib.h>

#include "runtime/core/layout.h"
#include "runtime/core/pool.h"
#include "runtime/core/tracing.h"

static const char *const SHARE = "share memory with other code";

/* ---- Pointers ---- */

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

/* ---- DLPack ---- */

/* The layout is fixed by DLPack's specification. */
struct DLManagedTensor {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
    void *manager;
    void (*deleter)(struct DLManagedTensor *self);
};

enum { DL_CPU = 1, DL_PINNED_CPU = 3 };
enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4, DL_BOOL = 6 };

static const uint8_t codes[GR_DTYPE_COUNT] = {
    [GR_BOOL] = DL_BOOL,     [GR_UINT8] = DL_UINT,      [GR_INT8] = DL_INT,
    [GR_INT16] = DL_INT,     [GR_INT32] = DL_INT,       [GR_INT64] = DL_INT,
    [GR_FLOAT16] = DL_FLOAT, [GR_BFLOAT16] = DL_BFLOAT, [GR_FLOAT32] = DL_FLOAT,
    [GR_FLOAT64] = DL_FLOAT};

typedef struct exported {
    struct DLManagedTensor managed;
    gr_ints shape, strides;
} exported;

static void delete_exported(struct DLManagedTensor *managed) {
    gr_storage_release(managed->manager);
    free(managed);
}

struct DLManagedTensor *gr_to_dlpack(gr_tensor *x) {
    void *data = gr_pointer(x);
    if (!data || !GR_REQUIRE(x->device == GR_CPU, "the tensor must be on the CPU, not on %s",
                             gr_device_name(x->device)))
        return NULL;
    exported *e = malloc(sizeof *e);
    if (!e) return gr_fail_memory(sizeof *e), NULL;
    e->shape = gr_shape(x);
    e->strides = gr_strides(x);
    e->managed = (struct DLManagedTensor){.data = data,
                                          .device_type = DL_CPU,
                                          .rank = x->rank,
                                          .code = codes[x->dtype],
                                          .bits = (uint8_t)(8 * gr_dtype_size(x->dtype)),
                                          .lanes = 1,
                                          .shape = e->shape.at,
                                          .strides = e->strides.at,
                                          .manager = gr_storage_retain(x->storage),
                                          .deleter = delete_exported};
    return &e->managed;
}

static void delete_imported(void *owner) {
    struct DLManagedTensor *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

gr_tensor *gr_from_dlpack(struct DLManagedTensor *managed) {
    const struct DLManagedTensor *m = managed;
    if (gr_failed() || !GR_REQUIRE(m, "the pointer is NULL")) return gr_poison();
    if (m->device_type != DL_CPU && m->device_type != DL_PINNED_CPU)
        return gr_fail("the tensor must be on the CPU, but its device type is %d", m->device_type);
    gr_dtype dtype = GR_NO_DTYPE;
    for (int i = 0; i < GR_DTYPE_COUNT; i++)
        if (m->code == codes[i] && m->bits == 8 * gr_dtype_size(i) && m->lanes == 1) dtype = i;
    if (dtype == GR_NO_DTYPE)
        return gr_fail("grain has no dtype with the code %d, %d bits and %d lanes", m->code,
                       m->bits, m->lanes);
    gr_ints shape = {m->rank, {0}};
    for (int axis = 0; axis < m->rank && axis < GR_MAX_RANK; axis++)
        shape.at[axis] = m->shape[axis];
    return gr_from_pointer(m->data ? (char *)m->data + m->byte_offset : NULL, shape, m->strides,
                           dtype, delete_imported, managed);
}
