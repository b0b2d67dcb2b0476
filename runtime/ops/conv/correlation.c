/* FlowNet's correlation: compares each patch of one image with nearby patches of another. */
#include "runtime/ops/conv/window.h"

/* Each displacement is a few ops. FlowNet has 21 along an axis. */
enum { MAX_ACROSS = 255 };

typedef struct correlation_attrs {
    int64_t kernel_size, max_displacement, stride1, stride2, pad_size;
    bool is_multiply;
} correlation_attrs;

static bool check_setting(const char *name, int64_t value, int64_t least) {
    return gr_per_axis(name, GR_INTS(value), 1, 0, least, &value);
}

static bool check(const correlation_attrs *a, const gr_tensor *first, const gr_tensor *second) {
    return GR_REQUIRE(
               first->rank == 4 && gr_same_shape(first, second) && first->shape[1] > 0,
               "the inputs must have one shape, batch x channels x height x width, not %s and %s",
               gr_shape_text(first), gr_shape_text(second)) &&
           gr_check_image(first) && gr_check_float(first, "an input") &&
           gr_check_float(second, "an input") && check_setting("kernel_size", a->kernel_size, 1) &&
           check_setting("max_displacement", a->max_displacement, 0) &&
           check_setting("stride1", a->stride1, 1) && check_setting("stride2", a->stride2, 1) &&
           check_setting("pad_size", a->pad_size, 0) &&
           GR_REQUIRE(a->kernel_size % 2 == 1, "'kernel_size' must be odd, not %lld",
                      (long long)a->kernel_size) &&
           GR_REQUIRE(a->max_displacement / a->stride2 <= MAX_ACROSS / 2,
                      "'max_displacement' may be at most %d times 'stride2'", MAX_ACROSS / 2) &&
           GR_REQUIRE(
               gr_min(first->shape[2], first->shape[3]) + 2 * a->pad_size >=
                   2 * a->max_displacement + a->kernel_size,
               "a kernel of %lld, displaced by %lld each way, does not fit shape %s padded by %lld",
               (long long)a->kernel_size, (long long)a->max_displacement, gr_shape_text(first),
               (long long)a->pad_size);
}

static gr_tensor *padded(gr_tensor *x, int64_t margin) {
    gr_window w = {.rank = 2, .before = {margin, margin}};
    int64_t extent[] = {x->shape[2] + 2 * margin, x->shape[3] + 2 * margin};
    return gr_pad_or_crop(gr_channels_last(gr_widen(x)), &w, extent, 1, 0);
}

/* `x` without a border as wide as the largest displacement, moved down and right. */
static gr_tensor *displaced(gr_tensor *x, int64_t border, int64_t down, int64_t right) {
    gr_region region = gr_whole(x);
    region.start = GR_INTS(0, 0, border + down, border + right);
    region.count.at[2] -= 2 * border;
    region.count.at[3] -= 2 * border;
    return gr_slice(x, &region);
}

/* Compares single pixels at each displacement, and only then sums over the patches. */
static void correlation_decompose(gr_call *c) {
    const correlation_attrs *a = c->attrs;
    if (!check(a, c->in[0], c->in[1])) return;
    int64_t border = a->max_displacement, radius = border / a->stride2, across = 2 * radius + 1;
    gr_tensor *fixed = displaced(padded(c->in[0], a->pad_size), border, 0, 0);
    gr_tensor *moving = padded(c->in[1], a->pad_size);
    gr_tensors maps = gr_list((int)(across * across));
    for (int i = 0; i < maps.count && !gr_failed(); i++) {
        size_t mark = gr_pool_begin();
        gr_tensor *other = displaced(moving, border, (i / across - radius) * a->stride2,
                                     (i % across - radius) * a->stride2);
        gr_tensor *match = a->is_multiply ? gr_mul(fixed, other) : gr_abs(gr_sub(fixed, other));
        maps.at[i] = gr_sum(match, GR_INTS(1), false);
        gr_pool_end_keeping(mark, (gr_tensors){1, maps.at + i});
    }
    gr_window w;
    gr_window_spec patch = {.size = GR_INTS(a->kernel_size), .stride = GR_INTS(a->stride1)};
    if (gr_failed() || !gr_fit_window(&w, &patch, fixed, 2)) return;
    double terms = (double)(a->kernel_size * a->kernel_size) * (double)fixed->shape[1];
    gr_tensor *means = gr_div(gr_window_sum(gr_stack(maps, 1), &w), gr_number(terms));
    gr_return(c, gr_cast(means, gr_promote(c->in[0]->dtype, c->in[1]->dtype)));
}

#define SETTING(id, value) GR_OPTION(correlation_attrs, id, INT, .fallback = (value))

GR_OP(correlation,
      .doc = "How well each patch of `a` matches `b`, with a channel for each displacement.",
      GR_PARAMS(GR_INPUT(a, TENSOR), GR_INPUT(b, TENSOR), SETTING(kernel_size, 1),
                SETTING(max_displacement, 1), SETTING(stride1, 1), SETTING(stride2, 1),
                SETTING(pad_size, 0),
                GR_OPTION(correlation_attrs, is_multiply, BOOL, .fallback = true)),
      .attrs_size = sizeof(correlation_attrs), .decompose = correlation_decompose);
