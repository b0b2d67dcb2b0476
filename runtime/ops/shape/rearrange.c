/* Copies whose elements are reversed, rotated, repeated or padded along axes. */
#include <math.h>

#include "runtime/ops/composite.h"

typedef struct rearrange_attrs {
    gr_ints axis, shifts, reps, pad;
    int mode;
    double value;
} rearrange_attrs;

/* ---- flip and roll ---- */

/* The attributes of reverse_axes are a set of axes, as bits. */
extern const gr_op gr_op_reverse_axes;

static void reverse_infer(gr_call *c) { gr_output(c, gr_shape(c->in[0]), c->in[0]->dtype); }

static void reverse_decompose(gr_call *c) {
    gr_tensor *x = c->in[0];
    for (int axis = 0; axis < x->rank && gr_numel(x) > 0; axis++) {
        int64_t size = x->shape[axis];
        if (*(const unsigned *)c->attrs >> axis & 1 && size > 1)
            x = gr_index_select(x, axis,
                                gr_sub(gr_number((double)size - 1), gr_iota(size, x->device)));
    }
    gr_return_copy(c, x);
}

static void reverse_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(reverse_axes, v->attrs, v->grad_out[0]);
}

GR_OP(reverse_axes, .attrs_size = sizeof(unsigned), .infer = reverse_infer,
      .decompose = reverse_decompose, .vjp = reverse_vjp);

gr_tensor *gr_flip(gr_tensor *x, gr_ints axes) {
    unsigned chosen;
    return gr_check_axes(axes, x->rank, &chosen) ? GR_APPLY(reverse_axes, &chosen, x) : gr_poison();
}

static void flip_decompose(gr_call *c) {
    gr_return(c, gr_flip(c->in[0], ((const rearrange_attrs *)c->attrs)->axis));
}

GR_OP(flip, .doc = "A copy in reverse order along some axes, or all.",
      GR_PARAMS(GR_INPUT(x, TENSOR),
                GR_ATTR(rearrange_attrs, axis, AXES, .optional = true, .spread = true)),
      .attrs_size = sizeof(rearrange_attrs), .decompose = flip_decompose);

gr_tensor *gr_roll(gr_tensor *x, int64_t shift, int axis) {
    if (!gr_check_real_axis(&axis, x) || x->shape[axis] == 0) return x;
    int64_t size = x->shape[axis], tail = (shift % size + size) % size;
    gr_tensors parts = gr_split(x, GR_INTS(size - tail, tail), axis);
    return parts.count ? gr_cat(GR_TENSORS(parts.at[1], parts.at[0]), axis) : gr_poison();
}

static void roll_decompose(gr_call *c) {
    const rearrange_attrs *a = c->attrs;
    gr_tensor *x = c->in[0];
    if (!GR_REQUIRE(a->shifts.count == gr_max(a->axis.count, 1),
                    "each shift needs one axis, but there are %d and %d", a->shifts.count,
                    a->axis.count))
        return;
    if (a->axis.count == 0) x = gr_reshape(gr_roll(gr_flat(x), a->shifts.at[0], 0), gr_shape(x));
    for (int i = 0; i < a->axis.count; i++) x = gr_roll(x, a->shifts.at[i], (int)a->axis.at[i]);
    gr_return_copy(c, x);
}

GR_OP(roll,
      .doc = "A copy shifted along axes, or as one vector; what falls off the end comes first.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(rearrange_attrs, shifts, INTS),
                GR_ATTR(rearrange_attrs, axis, AXES, .optional = true)),
      .attrs_size = sizeof(rearrange_attrs), .decompose = roll_decompose);

/* ---- Repeats ---- */

static bool check_times(const gr_tensor *x, int axis, int64_t times) {
    return GR_REQUIRE(times >= 0 && (double)times * (double)x->shape[axis] < 0x1p53,
                      "cannot repeat axis %lld of shape %s %lld times", gr_shown(axis),
                      gr_shape_text(x), (long long)times);
}

/* One copy tiles the axes from `first` up to `end`. It is of a view with an axis of repeats before
 * each of those, and one axis on either side for all the others. */
static gr_tensor *tiled(gr_tensor *x, gr_ints reps, int first, int end) {
    gr_ints shape = gr_shape(x), single = GR_INTS(gr_product_of(x->shape, first)), many = single;
    for (int axis = first, i = first + reps.count - x->rank; axis < end; axis++, i++) {
        int64_t times = i < 0 ? 1 : reps.at[i];
        if (!check_times(x, axis, times)) return gr_poison();
        gr_ints_push(&single, 1), gr_ints_push(&single, x->shape[axis]);
        gr_ints_push(&many, times), gr_ints_push(&many, x->shape[axis]);
        shape.at[axis] *= times;
    }
    int64_t inner = gr_product_of(x->shape + end, x->rank - end);
    gr_ints_push(&single, inner), gr_ints_push(&many, inner);
    return gr_reshape(gr_contiguous(gr_expand(gr_reshape(x, single), many)), shape);
}

static void tile_decompose(gr_call *c) {
    enum { AT_ONCE = (GR_MAX_RANK - 2) / 2 };
    gr_ints reps = ((const rearrange_attrs *)c->attrs)->reps;
    gr_tensor *x = c->in[0];
    for (int missing = reps.count - x->rank; missing > 0; missing--) x = gr_unsqueeze(x, 0);
    for (int end = x->rank; end > 0 && !gr_failed(); end -= AT_ONCE)
        x = tiled(x, reps, (int)gr_max(0, end - AT_ONCE), end);
    gr_return_copy(c, x);
}

GR_OP(tile, .doc = "Copies of the whole tensor, so many along each of the last axes.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(rearrange_attrs, reps, INTS, .spread = true)),
      .attrs_size = sizeof(rearrange_attrs), .decompose = tile_decompose);

static gr_tensor *repeat_each(gr_tensor *x, int64_t times, int axis) {
    if (!gr_check_real_axis(&axis, x) || !check_times(x, axis, times)) return gr_poison();
    if (times == 1) return x;
    gr_ints shape = gr_shape(x);
    shape.at[axis] *= times;
    gr_tensor *slices = gr_three_axes(x, axis + 1, axis + 1);
    return gr_reshape(gr_contiguous(gr_expand(slices, GR_INTS(-1, times, -1))), shape);
}

/* Each of 0 to size - 1, as often as `repeats` says. The length depends on those values. */
static gr_tensor *repeated_indices(gr_tensor *repeats, int64_t size) {
    if (!gr_broadcasts_to(repeats, GR_INTS(size)))
        return gr_fail("'repeats' has shape %s, but there are %lld slices to repeat",
                       gr_shape_text(repeats), (long long)size);
    repeats = gr_expand(gr_as_indices(repeats), GR_INTS(size));
    double least = size ? gr_item(gr_smallest(repeats, GR_ALL_AXES, false)) : 0;
    double total = gr_item(gr_sum(gr_cast(repeats, GR_FLOAT64), GR_ALL_AXES, false));
    if (!(least >= 0 && total < 0x1p53))
        return gr_fail("cannot repeat a slice %g times", least < 0 ? least : total);
    /* A place's index is the number of runs that have ended by then. */
    gr_tensor *ends = gr_bincount(gr_cumsum(repeats, 0), NULL, (int64_t)total + 1);
    return gr_narrow(gr_cumsum(ends, 0), 0, 0, (int64_t)total);
}

static void repeat_interleave_decompose(gr_call *c) {
    int axis = ((const gr_axis_attrs *)c->attrs)->axis;
    gr_tensor *x = axis == GR_NO_AXIS ? gr_flat(c->in[0]) : c->in[0], *repeats = c->in[1];
    if (axis == GR_NO_AXIS) axis = 0;
    if (!gr_check_real_axis(&axis, x)) return;
    if (!repeats->is_number)
        gr_return(c, gr_index_select(x, axis, repeated_indices(repeats, x->shape[axis])));
    else if (GR_REQUIRE(repeats->number == trunc(repeats->number) && fabs(repeats->number) < 0x1p53,
                        "'repeats' must be a whole number, not %g", repeats->number))
        gr_return_copy(c, repeat_each(x, (int64_t)repeats->number, axis));
}

GR_OP(repeat_interleave,
      .doc = "Repeats each slice along an axis, or each element, `repeats` times.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(repeats, OPERAND),
                GR_ATTR(gr_axis_attrs, axis, AXIS, .optional = true, .fallback = GR_NO_AXIS)),
      .attrs_size = sizeof(gr_axis_attrs), .decompose = repeat_interleave_decompose);

/* ---- pad. A negative amount crops. ---- */

/* What `count` positions of a padded axis read, from `start`, where x itself starts at 0. */
static gr_tensor *source_places(int mode, int64_t size, int64_t before, int64_t after,
                                int64_t start, int64_t count, gr_device device) {
    gr_tensor *place = gr_shift(gr_iota(count, device), (double)start);
    gr_tensor *last = gr_number((double)size - 1);
    if (mode == GR_PAD_REFLECT) return gr_sub(last, gr_abs(gr_sub(last, gr_abs(place))));
    if (mode == GR_PAD_REPLICATE) return gr_minimum(gr_maximum(place, gr_number(0)), last);
    /* As in PyTorch, only what cropping leaves wraps around. */
    int64_t first = gr_max(-before, 0), kept = size - first + gr_min(after, 0);
    gr_tensor *period = gr_number((double)gr_max(kept, 1));
    return gr_shift(gr_remainder(gr_shift(place, (double)-first), period), (double)first);
}

/* Pads an axis with elements of its own. Of a long one, such as a sound's, only the ends are
 * gathered, since indices for it all would cost several times as much as the copy. */
static gr_tensor *extended(gr_tensor *x, int axis, int64_t before, int64_t after, int mode) {
    enum { LONG_AXIS = 4096 };
    int64_t size = gr_size(x, axis);
    int64_t most = mode == GR_PAD_REFLECT                 ? size - 1
                   : mode == GR_PAD_CIRCULAR || size == 0 ? size
                                                          : INT64_MAX;
    if (gr_max(before, after) > most)
        return gr_fail("in this mode an axis of size %lld cannot be padded by %lld",
                       (long long)size, (long long)gr_max(before, after));
    if (size < LONG_AXIS || before < 0 || after < 0)
        return gr_index_select(
            x, axis,
            source_places(mode, size, before, after, -before, size + before + after, x->device));
    gr_tensor *head = source_places(mode, size, before, after, -before, before, x->device);
    gr_tensor *tail = source_places(mode, size, before, after, size, after, x->device);
    return gr_cat(GR_TENSORS(gr_index_select(x, axis, head), x, gr_index_select(x, axis, tail)),
                  axis);
}

/* `before` and `after` have one amount for each axis. */
static gr_tensor *padded(gr_tensor *x, const int64_t *before, const int64_t *after, int mode,
                         double value) {
    gr_region kept = gr_whole(x), place = kept;
    gr_ints shape = kept.count;
    for (int axis = 0; axis < x->rank; axis++) {
        kept.start.at[axis] = gr_max(-before[axis], 0);
        place.start.at[axis] = gr_max(before[axis], 0);
        place.count.at[axis] = kept.count.at[axis] +=
            gr_min(before[axis], 0) + gr_min(after[axis], 0);
        shape.at[axis] += before[axis] + after[axis];
        /* Reflecting and replicating may read what is cropped from the other end. */
        bool reads_whole = mode == GR_PAD_REFLECT || mode == GR_PAD_REPLICATE;
        bool wraps = mode == GR_PAD_CIRCULAR && shape.at[axis] > 0 && x->shape[axis] > 0;
        if (reads_whole ? shape.at[axis] < 0 : kept.count.at[axis] < wraps)
            return gr_fail("negative padding removes too much of axis %lld of shape %s",
                           gr_shown(axis), gr_shape_text(x));
    }
    if (mode == GR_PAD_CONSTANT)
        return gr_put_slice(gr_expand(gr_full(GR_SCALAR, value, x->dtype, x->device), shape),
                            &place, gr_has_shape(x, kept.count) ? x : gr_slice(x, &kept));
    for (int axis = x->rank - 1; axis >= 0; axis--)
        if (before[axis] || after[axis]) x = extended(x, axis, before[axis], after[axis], mode);
    return x;
}

gr_tensor *gr_pad(gr_tensor *x, gr_ints amounts, int mode, double value) {
    if (amounts.count % 2 != 0 || amounts.count > 2 * x->rank)
        return gr_fail("the padding must be a pair of numbers for each of the last axes of shape "
                       "%s, not %d numbers",
                       gr_shape_text(x), amounts.count);
    int64_t sides[2][GR_MAX_RANK] = {{0}};
    for (int i = 0; i < amounts.count; i++) sides[i % 2][x->rank - 1 - i / 2] = amounts.at[i];
    return padded(x, sides[0], sides[1], mode, value);
}

gr_tensor *gr_pad_axis(gr_tensor *x, int axis, int64_t before, int64_t after, double value) {
    if (!gr_check_real_axis(&axis, x)) return gr_poison();
    int64_t sides[2][GR_MAX_RANK] = {{0}};
    sides[0][axis] = before;
    sides[1][axis] = after;
    return padded(x, sides[0], sides[1], GR_PAD_CONSTANT, value);
}

static void pad_decompose(gr_call *c) {
    const rearrange_attrs *a = c->attrs;
    if (GR_REQUIRE(a->mode == GR_PAD_CONSTANT || a->value == 0,
                   "'value' is only for mode \"constant\""))
        gr_return_copy(c, gr_pad(c->in[0], a->pad, a->mode, a->value));
}

GR_OP(pad, .doc = "Pads before and after the last axis, then the one before it, and so on.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(rearrange_attrs, pad, INTS),
                GR_ATTR(rearrange_attrs, mode, CHOICE, .optional = true,
                        GR_CHOICES("constant", "reflect", "replicate", "circular")),
                GR_ATTR(rearrange_attrs, value, NUMBER, .optional = true)),
      .attrs_size = sizeof(rearrange_attrs), .decompose = pad_decompose);
