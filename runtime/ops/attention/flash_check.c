/* Checking a library's attention against the decomposition, once for each kind of call.
 *
 * cuDNN compiles these kernels at run time, from a graph that it may read differently in another
 * version or for another card. A wrong result would pass for a model that trains badly. */
#include <math.h>
#include <stdatomic.h>

#include "runtime/core/context.h"
#include "runtime/core/tracing.h"
#include "runtime/ops/attention/attend.h"
#include "runtime/ops/elementwise/math_ops.h"

/* The small input has two rows, and two heads of queries. */
enum { TIME = 128, PAIR = 2, SEEN_KEYS = 100 };

/* Each result may differ by this share of its largest element. A wrong graph differs by far more.
 */
static const double TOLERANCE = 0.04;

enum {
    FLOAT16 = 1,
    CAUSAL = 2,
    MASKED = 4,
    BY_QUERY = 8,
    GROUPED = 16,
    DROPS = 32,
    TRAINS = 64,
    INSIDE = 128,
    KINDS = 256
};

static int kind_of(gr_tensor **in, const gr_flash_attrs *a) {
    const gr_tensor *q = in[GR_QUERIES], *mask = in[GR_MASK];
    return (q->dtype == GR_FLOAT16) * FLOAT16 | a->attention.causal * CAUSAL |
           (mask != NULL) * MASKED | (mask && mask->shape[2] > 1) * BY_QUERY |
           (in[GR_KEYS]->shape[1] < q->shape[1]) * GROUPED | (in[GR_DRAW] != NULL) * DROPS |
           a->trains * TRAINS | a->heads_inside * INSIDE;
}

/* Irregular values from -1 to 1, which leave the random generator alone. */
static gr_tensor *pattern(const gr_tensor *like, int64_t heads, double rate) {
    int64_t width = gr_size(like, -1);
    gr_tensor *places = gr_cast(gr_iota(PAIR * heads * TIME * width, like->device), GR_FLOAT32);
    gr_tensor *values = gr_sin(gr_scale(gr_square(gr_remainder(places, gr_number(1021))), rate));
    return gr_cast(gr_reshape(values, GR_INTS(PAIR, heads, TIME, width)), like->dtype);
}

/* One row is padded at its end, and the other at its start, so that causal queries there see
 * nothing. */
static gr_tensor *padding(int kind, gr_device device) {
    gr_tensor *seen = gr_lt(gr_iota(TIME, device), gr_number(SEEN_KEYS));
    gr_tensor *mask = gr_reshape(gr_stack(GR_TENSORS(seen, gr_flip(seen, GR_INTS(0))), 0),
                                 GR_INTS(PAIR, 1, 1, TIME));
    return kind & BY_QUERY ? gr_logical_and(mask, gr_unsqueeze(seen, 1)) : mask;
}

/* The weights that the library does not drop. Attending to rows of the identity reveals them. */
static gr_tensor *kept_weights(gr_tensor **in, const gr_flash_attrs *a) {
    gr_tensor *v = in[GR_VALUES];
    int64_t width = gr_size(v, -1);
    gr_tensors columns = gr_list((int)gr_ceil_div(TIME, width));
    gr_tensor *identity = gr_eye(TIME, columns.count * width, v->dtype, v->device);
    for (int i = 0; i < columns.count; i++) {
        in[GR_VALUES] = gr_expand(gr_narrow(identity, 1, i * width, width), gr_shape(v));
        gr_tensors results = gr_flash_forward(in, a);
        columns.at[i] = results.count ? results.at[0] : gr_poison();
    }
    in[GR_VALUES] = v;
    return gr_ne(gr_narrow(gr_cat(columns, -1), -1, 0, TIME), gr_number(0));
}

static void compare(gr_tensor *found, gr_tensor *wanted, const char *what) {
    double error = gr_item(gr_largest(gr_abs(gr_sub(found, wanted)), GR_ALL_AXES, false));
    double size = gr_item(gr_largest(gr_abs(wanted), GR_ALL_AXES, false));
    if (!gr_failed() && !(error <= TOLERANCE * size))
        gr_fail("cuDNN's fused attention is wrong on a test input: its %s is off by %g where the "
                "largest is %g. "
                "Try another version of cuDNN, or compute attention in float32",
                what, error, size);
}

static void check(gr_tensor **given, gr_flash_attrs a, int kind) {
    static const char *const gradients[] = {"gradient of q", "gradient of k", "gradient of v"};
    gr_tensor *in[GR_ATTENTION_GRAD + 1] = {[GR_DRAW] = given[GR_DRAW]},
                                      *plain[GR_ATTENTION_GRAD + 1];
    for (int i = GR_QUERIES; i <= GR_VALUES; i++)
        in[i] = pattern(given[i], i != GR_QUERIES && kind & GROUPED ? 1 : PAIR, 0.37 + 0.1 * i);
    in[GR_ATTENTION_GRAD] = pattern(given[GR_VALUES], PAIR, 0.71);
    if (kind & MASKED) in[GR_MASK] = padding(kind, given[GR_QUERIES]->device);
    a.attention.scale = 2 / sqrt((double)gr_size(given[GR_QUERIES], -1));
    a.attention.window = INT64_MAX;
    if (gr_failed()) return;
    gr_tensors results = gr_flash_forward(in, &a);
    if (results.count < 2) return; /* the library refused it */

    for (int i = 0; i <= GR_ATTENTION_GRAD; i++) plain[i] = gr_widen(in[i]);
    if (kind & DROPS) plain[GR_DRAW] = kept_weights(in, &a);
    if (gr_failed()) return;
    gr_tensors wanted = gr_unfused(&gr_op_attend, plain, &a.attention);
    if (wanted.count) compare(results.at[0], wanted.at[0], "result");
    if (!a.trains || gr_failed()) return;
    results = gr_flash_backward(in, &a, results);
    wanted = gr_unfused(&gr_op_attend_grad, plain, &a.attention);
    for (int i = GR_QUERIES; i <= GR_VALUES && !gr_failed(); i++)
        compare(results.at[i], wanted.at[i], gradients[i]);
}

void gr_check_flash(gr_tensor **in, const gr_flash_attrs *a) {
    static _Atomic uint64_t
        checked_widths[GR_DEVICE_COUNT][KINDS]; /* a bit for each multiple of 8 */
    if (gr_failed()) return;
    int kind = kind_of(in, a);
    _Atomic uint64_t *checked = &checked_widths[in[GR_QUERIES]->device][kind];
    uint64_t width = UINT64_C(1) << gr_size(in[GR_QUERIES], -1) / 8;
    if (*checked & width) return;

    /* The check is no part of the caller's trace, graph or recomputed block. */
    gr_trace_state *trace = gr_current_trace();
    gr_context *context = gr_current_context();
    struct gr_region *region = context->region;
    bool was_suspended = trace->is_suspended, was_enabled = gr_set_grad_enabled(false);
    trace->is_suspended = trace->tracer != NULL;
    context->region = NULL;
    size_t mark = gr_pool_begin();
    check(in, *a, kind);
    gr_pool_end(mark);
    context->region = region;
    trace->is_suspended = was_suspended;
    gr_set_grad_enabled(was_enabled);
    if (!gr_failed()) *checked |= width;
}
