/* Reading a stored tensor into one that exists already, a piece at a time. */
#include "runtime/io/stored_tensor.h"

#include <math.h>
#include <string.h>

#include "runtime/core/journal.h"
#include "runtime/ops/ops.h"

enum { PIECE_BYTES = 1 << 20, CUT_MULTIPLE = 16 };

/* grain's own dtypes come first, in order. */
static const struct {
    const char *name;
    gr_encoding encoding;
} TYPES[] = {{"BOOL", {GR_BOOL}},    {"U8", {GR_UINT8}},
             {"I8", {GR_INT8}},      {"I16", {GR_INT16}},
             {"I32", {GR_INT32}},    {"I64", {GR_INT64}},
             {"F16", {GR_FLOAT16}},  {"BF16", {GR_BFLOAT16}},
             {"F32", {GR_FLOAT32}},  {"F64", {GR_FLOAT64}},
             {"U16", {GR_INT32, 2}}, {"U32", {GR_INT64, 4}},
             {"U64", {GR_INT64, 8}}, {NULL}};

bool gr_set_stored_type(gr_stored_tensor *stored, const char *name) {
    int i = 0;
    while (TYPES[i].name && strcmp(TYPES[i].name, name) != 0) i++;
    stored->encoding = TYPES[i].name ? TYPES[i].encoding : (gr_encoding){GR_UINT8};
    stored->float8 = gr_float8_named(name);
    return TYPES[i].name || stored->float8;
}

const char *gr_stored_type_name(gr_dtype dtype) { return TYPES[dtype].name; }

/* A tensor with the stored shape and strides and no storage, if that stays within `held` elements.
 * Doubles do the sums, since a file's numbers may overflow anything else. */
static gr_tensor *describe(const gr_stored_tensor *stored, gr_dtype dtype, gr_device device,
                           int64_t held) {
    gr_tensor *x = gr_describe(stored->shape, dtype, device);
    if (gr_failed() || gr_numel(x) == 0) return x;
    double last = (double)stored->first;
    bool runs_forwards = stored->first >= 0;
    for (int i = 0; i < x->rank; i++) {
        if (x->shape[i] > 1) x->stride[i] = stored->strides.at[i];
        runs_forwards = runs_forwards && x->stride[i] >= 0;
        last += (double)(x->shape[i] - 1) * (double)x->stride[i];
    }
    if (runs_forwards && last < (double)held) return x;
    return gr_fail("a tensor of shape %s reaches outside its storage of %lld elements",
                   gr_shape_text(x), (long long)held);
}

gr_tensor *gr_view_stored(const gr_tensor *elements, const gr_stored_tensor *stored) {
    gr_tensor *x = describe(stored, elements->dtype, elements->device, gr_numel(elements));
    if (!gr_failed())
        gr_set_storage(x, elements->storage, elements->offset + (gr_numel(x) ? stored->first : 0));
    return x;
}

/* The axis that spans the most of the file. Cutting it reads a dense tensor in order. */
static int widest_axis(const gr_stored_tensor *stored) {
    const int64_t *shape = stored->shape.at, *strides = stored->strides.at;
    int widest = 0;
    for (int i = 1; i < stored->shape.count; i++)
        if (shape[i] > 1 && (shape[widest] == 1 || strides[i] > strides[widest])) widest = i;
    return widest;
}

/* Rounding to float16 must not turn a weight into an infinity unnoticed. */
static void check_range(gr_tensor *values) {
    gr_tensor *rounded = gr_abs(gr_cast(values, GR_FLOAT16));
    if (gr_item(gr_largest(rounded, GR_ALL_AXES, false)) < INFINITY) return;
    gr_tensor *sizes = gr_abs(values);
    sizes = gr_only_where(gr_lt(sizes, gr_number(INFINITY)), sizes);
    if (gr_item(gr_cast(gr_largest(sizes, GR_ALL_AXES, false), GR_FLOAT16)) == INFINITY)
        gr_fail("it has %s values that are too large for float16", gr_dtype_name(values->dtype));
}

/* The recursion halves an axis each time, so it is at most about 53 deep for each axis. */
static void read_pieces(gr_source *source, gr_stored_tensor stored, gr_tensor *target) {
    if (gr_failed()) return;
    int64_t extent = 1, width = stored.float8 ? 4 : gr_dtype_size(stored.encoding.dtype);
    for (int i = 0; i < stored.shape.count; i++)
        extent += (stored.shape.at[i] - 1) * stored.strides.at[i];
    size_t mark = gr_pool_begin();
    if (extent * width <= PIECE_BYTES) {
        source->position = stored.first * gr_encoded_size(stored.encoding);
        gr_tensor *elements = gr_take_tensor(source, GR_INTS(extent), stored.encoding, GR_CPU);
        if (stored.float8) elements = gr_widen_float8(elements, stored.float8);
        stored.first = 0;
        gr_tensor *values = gr_view_stored(elements, &stored);
        if (target->dtype == GR_FLOAT16 && values->dtype > GR_FLOAT16) check_range(values);
        gr_assign(target, values);
    } else {
        int axis = widest_axis(&stored);
        int64_t count = stored.shape.at[axis], half = count / 2;
        if (half > CUT_MULTIPLE) half -= half % CUT_MULTIPLE; /* whole vectors, for a transpose */
        stored.shape.at[axis] = half;
        read_pieces(source, stored, gr_narrow(target, axis, 0, half));
        stored.shape.at[axis] = count - half;
        stored.first += half * stored.strides.at[axis];
        read_pieces(source, stored, gr_narrow(target, axis, half, count - half));
    }
    gr_pool_end(mark);
}

void gr_read_stored(gr_source *source, const gr_stored_tensor *stored, gr_tensor *target) {
    if (!gr_has_shape(target, stored->shape))
        gr_fail("it has shape %s there but %s here", gr_ints_text(stored->shape),
                gr_shape_text(target));
    if (gr_overlaps_itself(target)) gr_fail("it cannot go into a view whose elements share memory");
    int64_t size = gr_encoded_size(stored->encoding);
    const gr_tensor *layout = describe(stored, stored->encoding.dtype, GR_CPU, source->size / size);
    if (gr_failed() || gr_numel(target) == 0 || target->device == GR_META) return;
    gr_ints order = gr_order_of(layout);
    if (target->device == GR_CPU && target->dtype == layout->dtype && !stored->float8 &&
        gr_is_dense_in(layout, order) && gr_is_dense_in(target, order)) {
        gr_journal_save(target->storage);
        target->storage->version++;
        source->position = stored->first * size;
        gr_take_elements(source, target, stored->encoding);
    } else {
        read_pieces(source, *stored, gr_detach(target));
    }
}
