/* Exchanging CPU tensors with other libraries, through DLPack. */
#include <stdlib.h>

#include "runtime/core/error.h"
#include "runtime/core/tensor.h"

/* ---- The structures, whose layout is fixed by DLPack's specification ---- */

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct DLManagedTensor {
    dl_tensor tensor;
    void *manager;
    void (*deleter)(struct DLManagedTensor *self);
} dl_legacy;

typedef struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum { DL_MAJOR = 1, DL_READ_ONLY = 1 };
enum { DL_CPU = 1, DL_PINNED_CPU = 3 };
enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4, DL_BOOL = 6 };

static const uint8_t codes[GR_DTYPE_COUNT] = {
    [GR_BOOL] = DL_BOOL,     [GR_UINT8] = DL_UINT,      [GR_INT8] = DL_INT,
    [GR_INT16] = DL_INT,     [GR_INT32] = DL_INT,       [GR_INT64] = DL_INT,
    [GR_FLOAT16] = DL_FLOAT, [GR_BFLOAT16] = DL_BFLOAT, [GR_FLOAT32] = DL_FLOAT,
    [GR_FLOAT64] = DL_FLOAT};

/* ---- Exporting ---- */

typedef struct exported {
    dl_legacy legacy;
    dl_versioned versioned;
    gr_ints shape, strides;
    gr_storage *storage;
} exported;

static void delete_exported(exported *e) {
    gr_storage_release(e->storage);
    free(e);
}

static void delete_legacy(dl_legacy *self) { delete_exported(self->manager); }
static void delete_versioned(dl_versioned *self) { delete_exported(self->manager); }

/* Describes `x` in both forms, of which the receiver gets one. The specification would have `data`
 * aligned and the rest in `byte_offset`, but it also says that the main libraries do as here. */
static exported *export_tensor(gr_tensor *x) {
    void *data = gr_pointer(x);
    if (!data || !GR_REQUIRE(x->device == GR_CPU, "the tensor must be on the CPU, not on %s",
                             gr_device_name(x->device)))
        return NULL;
    exported *e = malloc(sizeof *e);
    if (!e) return gr_fail_memory(sizeof *e), NULL;
    dl_tensor tensor = {.data = gr_numel(x) > 0 ? data : NULL,
                        .device_type = DL_CPU,
                        .rank = x->rank,
                        .code = codes[x->dtype],
                        .bits = (uint8_t)(8 * gr_dtype_size(x->dtype)),
                        .lanes = 1,
                        .shape = e->shape.at,
                        .strides = e->strides.at};
    *e = (exported){{tensor, e, delete_legacy},
                    {DL_MAJOR, 0, e, delete_versioned, .tensor = tensor},
                    gr_shape(x),
                    gr_strides(x),
                    gr_storage_retain(x->storage)};
    return e;
}

dl_legacy *gr_to_dlpack(gr_tensor *x) {
    exported *e = export_tensor(x);
    return e ? &e->legacy : NULL;
}

dl_versioned *gr_to_dlpack_versioned(gr_tensor *x) {
    exported *e = export_tensor(x);
    return e ? &e->versioned : NULL;
}

/* ---- Importing ---- */

static gr_tensor *import_tensor(const dl_tensor *t, void (*release)(void *owner), void *owner) {
    if (t->device_type != DL_CPU && t->device_type != DL_PINNED_CPU)
        return gr_fail("the tensor must be on the CPU, but its device type is %d", t->device_type);
    gr_dtype dtype = GR_NO_DTYPE;
    for (int i = 0; i < GR_DTYPE_COUNT; i++)
        if (t->code == codes[i] && t->bits == 8 * gr_dtype_size(i) && t->lanes == 1) dtype = i;
    if (dtype == GR_NO_DTYPE)
        return gr_fail("grain has no dtype with the code %d, %d bits and %d lanes", t->code,
                       t->bits, t->lanes);
    if (t->rank > 0 && !t->shape) return gr_fail("the tensor has %d axes, but no shape", t->rank);
    gr_ints shape = {t->rank, {0}};
    for (int axis = 0; axis < t->rank && axis < GR_MAX_RANK; axis++)
        shape.at[axis] = t->shape[axis];
    return gr_from_pointer(t->data ? (char *)t->data + t->byte_offset : NULL, shape, t->strides,
                           dtype, release, owner);
}

static void release_legacy(void *owner) {
    dl_legacy *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

static void release_versioned(void *owner) {
    dl_versioned *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

gr_tensor *gr_from_dlpack(dl_legacy *managed) {
    if (gr_failed() || !GR_REQUIRE(managed, "the pointer is NULL")) return gr_poison();
    return import_tensor(&managed->tensor, release_legacy, managed);
}

gr_tensor *gr_from_dlpack_versioned(dl_versioned *managed) {
    if (gr_failed() || !GR_REQUIRE(managed, "the pointer is NULL")) return gr_poison();
    if (managed->major != DL_MAJOR)
        return gr_fail("grain reads version %d of DLPack, not %u", DL_MAJOR, managed->major);
    if (managed->flags & DL_READ_ONLY)
        return gr_fail("the tensor is read-only, but any of grain's can be written; pass a copy");
    return import_tensor(&managed->tensor, release_versioned, managed);
}
