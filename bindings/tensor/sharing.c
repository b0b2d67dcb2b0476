/* Tensors' memory, to and from Lua and its host. */
#include "bindings/tensor/sharing.h"

#include "bindings/tensor/handles.h"
#include "runtime/core/tracing.h"
#include "runtime/graph/recorder.h"

static void pin_storage(gr_tensor *x, grb_pin *pin) {
    *pin = (grb_pin){gr_storage_retain(x->storage), x->data, (double)x->storage->bytes};
}

int grb_from_pointer(grb_state *state, void *data, double capacity, const double *shape,
                     const double *strides, int rank, const char *dtype, grb_pin *pin) {
    size_t mark = grb_begin(state);
    gr_ints steps = grb_ints(strides, strides ? rank : 0);
    gr_tensor *x = gr_from_pointer(data, grb_ints(shape, rank), strides ? steps.at : NULL,
                                   grb_dtype(dtype), NULL, NULL);
    if (!gr_failed() && capacity >= 0 && (double)x->storage->bytes > capacity)
        gr_fail("%s of shape %s spans %zu bytes, but the array has %.0f", dtype, gr_shape_text(x),
                x->storage->bytes, capacity);
    int count = grb_end(state, mark, GR_TENSORS(x));
    if (count > 0) pin_storage(x, pin);
    return count;
}

/* The tensor whose values are about to leave. */
static gr_tensor *outgoing(grb_state *state, double id) {
    gr_tensor *x = grb_tensor(state, id);
    gr_record_read(x);
    return x;
}

int grb_pin_tensor(grb_state *state, double id, grb_pin *pin) {
    size_t mark = grb_begin(state);
    gr_tensor *x = outgoing(state, id);
    if (gr_pointer(x) && GR_REQUIRE(x->device == GR_CPU, "the tensor must be on the CPU, not on %s",
                                    gr_device_name(x->device)))
        pin_storage(x, pin);
    return grb_end(state, mark, GRB_NOTHING);
}

void grb_unpin(gr_storage *storage) { gr_storage_release(storage); }

double grb_other_references(const gr_storage *storage) { return (double)(storage->refs - 1); }

gr_storage *grb_storage_of_handle(grb_state *state, int slot) {
    gr_tensor *x = grb_in_slot(state, slot);
    return x && x->refs == 1 ? x->storage : NULL;
}

int grb_strides(grb_state *state, double id, double *strides) {
    size_t mark = grb_begin(state);
    const gr_tensor *x = grb_properties(state, id);
    if (grb_context(state)->recorder) gr_fail("an exported model cannot depend on strides");
    for (int axis = 0; axis < x->rank; axis++) strides[axis] = (double)x->stride[axis];
    return grb_end(state, mark, GRB_NOTHING);
}

/* Any byte but 0 is true. */
static gr_tensor *booleans(const char *bytes, gr_ints shape) {
    return gr_cast(gr_from_data(bytes, shape, GR_UINT8), GR_BOOL);
}

int grb_from_bytes(grb_state *state, const char *bytes, double length, const double *shape,
                   int rank, const char *dtype) {
    size_t mark = grb_begin(state);
    gr_tensor *x = gr_describe(grb_ints(shape, rank), grb_dtype(dtype), GR_CPU);
    double needed = (double)gr_numel(x) * (double)gr_dtype_size(x->dtype);
    if (!gr_failed() &&
        GR_REQUIRE(needed == length, "%s of shape %s takes %.0f bytes, but the string has %.0f",
                   dtype, gr_shape_text(x), needed, length))
        x = x->dtype == GR_BOOL ? booleans(bytes, gr_shape(x))
                                : gr_from_data(bytes, gr_shape(x), x->dtype);
    gr_record_outsider(x, true);
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_to_dlpack(grb_state *state, double id, bool versioned, void **managed) {
    size_t mark = grb_begin(state);
    gr_tensor *x = outgoing(state, id);
    *managed = versioned ? (void *)gr_to_dlpack_versioned(x) : (void *)gr_to_dlpack(x);
    return grb_end(state, mark, GRB_NOTHING);
}

/* The pacing of collections cannot otherwise see memory that is not the allocator's. */
static int deliver_borrowed(grb_state *state, size_t mark, gr_tensor *x) {
    if (!gr_failed() && x->storage->is_borrowed) grb_add_growth(state, (double)x->storage->bytes);
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_from_dlpack(grb_state *state, void *managed, bool versioned, grb_pin *pin) {
    size_t mark = grb_begin(state);
    gr_tensor *x = versioned ? gr_from_dlpack_versioned(managed) : gr_from_dlpack(managed);
    if (gr_failed()) return grb_end(state, mark, GRB_NOTHING);
    /* Making the handle may yet fail, and the tensor then stays the caller's. */
    void (*release)(void *) = x->storage->release;
    x->storage->release = NULL;
    int count = deliver_borrowed(state, mark, x);
    if (count > 0) x->storage->release = release;
    if (count > 0 && pin) pin_storage(x, pin);
    return count;
}

/* A tensor can have only one handle, so each side gets an alias of the other's. */
int grb_from_host(grb_state *state, gr_tensor *x) {
    size_t mark = grb_begin(state);
    return deliver_borrowed(state, mark, gr_pointer(x) ? gr_alias(x) : gr_poison());
}

int grb_to_host(grb_state *state, double id, gr_tensor **x) {
    size_t mark = grb_begin(state);
    gr_tensor *source = outgoing(state, id);
    *x = gr_retain(gr_pointer(source) ? gr_alias(source) : gr_poison());
    if (grb_end(state, mark, GRB_NOTHING) == 0) *x = gr_pool_adopt(*x);
    return gr_failed() ? -1 : 0;
}
