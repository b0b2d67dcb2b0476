/* A tensor: a strided view of a storage, and its place in the autograd graph. */
#pragma once

#include "kernels/common/kernel.h"
#include "runtime/core/storage.h"

#define GR_IMMORTAL (-1)

typedef struct gr_node gr_node;

enum { GR_MAX_LEVELS = 6 };

/* An axis that vmap hides: see runtime/core/mapped.h. */
typedef struct gr_mapped_axis {
    int64_t level, size, stride;
} gr_mapped_axis;

struct gr_tensor {
    union {
        gr_view view; /* what a kernel sees; its fields read as the tensor's own */
        struct {
            GR_VIEW_FIELDS
        };
    };
    gr_storage *storage; /* NULL in a number, in poison, and in a shape whose data was not kept */
    int64_t offset;      /* of the first element in the storage, in elements */
    gr_device device;
    int32_t handle; /* for a language binding: the slot that refers to this tensor, or 0 */
    int64_t refs;

    double number; /* where `data` points when is_number */
    bool is_view;
    bool requires_grad;
    uint8_t origin;   /* of its values: see runtime/dispatch/origin.h */
    uint8_t n_mapped; /* how many of `mapped` there are */
    int output;       /* which of the node's outputs this is */
    gr_node *node;    /* the op that made it, or a leaf's place for its gradient */
    uint64_t rebinds; /* the storage's count when this view was taken */
    int64_t recorded; /* which value of a recording it is: see runtime/graph/recorder.c */
    int capture;      /* its place among the captures of the plan that last took it */
    gr_mapped_axis mapped[GR_MAX_LEVELS];
};

static inline void gr_copy_mapped(gr_tensor *to, const gr_tensor *from) {
    to->n_mapped = from->n_mapped;
    for (int i = 0; i < from->n_mapped; i++) to->mapped[i] = from->mapped[i];
}

/* A row-major tensor in the pool with no storage yet. Fails on a size that cannot be. */
gr_tensor *gr_describe(gr_ints shape, gr_dtype dtype, gr_device device);
/* Gives storage to a described tensor whose strides are dense. */
void gr_allocate(gr_tensor *x);
/* Points `x` at an element of a storage, which it retains. */
void gr_set_storage(gr_tensor *x, gr_storage *storage, int64_t offset);
/* Another tensor in the pool on the same elements, outside the graph. */
gr_tensor *gr_alias(const gr_tensor *x);

/* Whether nothing else can see the elements of `x`, so that its owner may overwrite them. */
static inline bool gr_is_sole_owner(const gr_tensor *x) {
    return x->refs == 1 && x->storage && x->storage->refs == 1 && !x->storage->is_borrowed &&
           !x->storage->is_computed;
}

/* The size of an axis; negative ones count from the end. 1 for an axis that `x` lacks. */
static inline int64_t gr_size(const gr_tensor *x, int axis) {
    if (axis < 0) axis += x->rank;
    return axis >= 0 && axis < x->rank ? x->shape[axis] : 1;
}

/* How a tensor lets go of its autograd node. The dispatcher sets this when the library loads. */
extern void (*gr_release_node)(struct gr_node *node);
