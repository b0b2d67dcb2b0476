/* Questions about shapes and strides. */
#include "runtime/core/layout.h"

#include "runtime/core/error.h"

gr_ints gr_row_major_order(int rank) {
    gr_ints order = {rank, {0}};
    for (int i = 0; i < rank; i++) order.at[i] = i;
    return order;
}

gr_ints gr_channels_last_order(int rank) {
    gr_ints order = gr_row_major_order(rank);
    if (rank < 3) return order;
    gr_ints_remove(&order, 1);
    gr_ints_push(&order, 1);
    return order;
}

/* The stride of a broadcast axis or one of size 1 says nothing, so such an axis keeps its place. */
gr_ints gr_order_of(const gr_tensor *x) {
    gr_ints order = gr_row_major_order(x->rank);
    for (int i = 0; i < x->rank; i++) {
        for (int j = i + 1; j < x->rank; j++) {
            int64_t outer = order.at[i], inner = order.at[j];
            if (x->shape[outer] == 1 || x->shape[inner] == 1 || x->stride[outer] == 0) continue;
            if (x->stride[outer] >= x->stride[inner]) continue;
            order.at[i] = inner;
            order.at[j] = outer;
        }
    }
    return order;
}

void gr_set_order(gr_tensor *x, gr_ints order) {
    if (gr_failed()) return;
    int64_t extent = 1;
    for (int i = x->rank - 1; i >= 0; i--) {
        x->stride[order.at[i]] = extent;
        extent *= gr_max(x->shape[order.at[i]], 1);
    }
}

bool gr_is_dense_in(const gr_tensor *x, gr_ints order) {
    int64_t extent = 1;
    for (int i = x->rank - 1; i >= 0; i--) {
        int64_t axis = order.at[i];
        if (x->shape[axis] != 1 && x->stride[axis] != extent) return gr_numel(x) == 0;
        extent *= x->shape[axis];
    }
    return true;
}

bool gr_is_contiguous(const gr_tensor *x) { return gr_is_dense_in(x, gr_row_major_order(x->rank)); }

static bool has_sizes(const gr_tensor *x, int rank, const int64_t *sizes) {
    if (x->rank != rank) return false;
    for (int i = 0; i < rank; i++)
        if (x->shape[i] != sizes[i]) return false;
    return true;
}

bool gr_same_shape(const gr_tensor *a, const gr_tensor *b) {
    return has_sizes(a, b->rank, b->shape);
}
bool gr_has_shape(const gr_tensor *x, gr_ints shape) { return has_sizes(x, shape.count, shape.at); }

/* Elements are distinct if each axis steps past everything that the axes inside it reach. */
bool gr_overlaps_itself(const gr_tensor *x) {
    if (gr_numel(x) == 0) return false;
    gr_ints order = gr_order_of(x);
    int64_t reach = 0;
    for (int i = x->rank - 1; i >= 0; i--) {
        int64_t size = x->shape[order.at[i]], stride = x->stride[order.at[i]];
        if (size > 1 && stride <= reach) return true;
        reach += (size - 1) * stride;
    }
    return false;
}

int64_t gr_extent(const gr_view *x) {
    int64_t reach = 1;
    for (int i = 0; i < x->rank; i++) {
        if (x->shape[i] == 0) return 0;
        reach += (x->shape[i] - 1) * x->stride[i];
    }
    return reach;
}

static bool lies_before(const gr_tensor *a, const gr_tensor *b) {
    return a->offset + gr_extent(&a->view) <= b->offset;
}

bool gr_storages_overlap(const gr_storage *a, const gr_storage *b) {
    if (!a || !b || a == b) return a && b;
    return (a->is_borrowed || b->is_borrowed) && a->device == b->device &&
           (uintptr_t)a->data < (uintptr_t)b->data + b->bytes &&
           (uintptr_t)b->data < (uintptr_t)a->data + a->bytes;
}

bool gr_write_clobbers(const gr_tensor *target, const gr_tensor *source) {
    if (target->storage != source->storage)
        return gr_storages_overlap(target->storage, source->storage);
    if (lies_before(target, source) || lies_before(source, target)) return false;
    if (target->offset != source->offset || !gr_same_shape(target, source)) return true;
    for (int i = 0; i < target->rank; i++)
        if (target->shape[i] > 1 && target->stride[i] != source->stride[i]) return true;
    return false;
}

bool gr_broadcast(gr_ints *shape, const gr_tensor *x) {
    while (shape->count < x->rank) gr_ints_insert(shape, 0, 1);
    int64_t *sizes = shape->at + (shape->count - x->rank);
    for (int i = 0; i < x->rank; i++) {
        if (sizes[i] == 1) sizes[i] = x->shape[i];
        else if (x->shape[i] != 1 && x->shape[i] != sizes[i]) return false;
    }
    return true;
}

bool gr_broadcasts_to(const gr_tensor *x, gr_ints shape) {
    if (x->rank > shape.count) return false;
    for (int i = 1; i <= x->rank; i++)
        if (gr_size(x, -i) != 1 && gr_size(x, -i) != shape.at[shape.count - i]) return false;
    return true;
}

void gr_ints_insert(gr_ints *list, int position, int64_t value) {
    if (!GR_REQUIRE(list->count < GR_MAX_RANK, "a tensor has at most %d axes", GR_MAX_RANK)) return;
    for (int i = list->count++; i > position; i--) list->at[i] = list->at[i - 1];
    list->at[position] = value;
}

void gr_ints_push(gr_ints *list, int64_t value) { gr_ints_insert(list, list->count, value); }

void gr_ints_remove(gr_ints *list, int position) {
    if (position < 0 || position >= list->count) return;
    for (int i = position + 1; i < list->count; i++) list->at[i - 1] = list->at[i];
    list->count--;
}
