/* Checking a library's attention against the decomposition, once for each kind of call.
 *
 * cuDNN compiles these kernels at run time, from a graph that it may read differently in another
 * version or for another card. A wrong result would pass for a model that trains badly. */
#include <math.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/context.h"
#include "runtime/core/tracing.h"
#include "runtime/ops/attention/attend.h"
#include "runtime/ops/elementwise/math_ops.h"

/* The small input has two rows, and two heads of keys. Its length is a whole tile of the library's
 * kernels, or else part of one. */
enum { PAIR = 2, TILE = 128, PART_OF_TILE = 77, PADDING = 20 };

/* Each result may differ by this share of its largest element. A wrong graph differs by far more.
 */
static const double TOLERANCE = 0.04;

/* All that makes the library compile another kernel, as the sizes of the small input. It has no
 * padding, so it is compared as bytes. */
typedef struct kind {
    int64_t device, dtype, heads, time, width, value_width;
    int64_t mask[3]; /* all but its last size, or zeros */
    int64_t causal, drops, trains, accumulates, heads_inside;
} kind;

static kind kind_of(gr_tensor **in, const gr_flash_attrs *a) {
    const gr_tensor *q = in[GR_QUERIES], *v = in[GR_VALUES], *mask = in[GR_MASK];
    kind k = {.device = q->device,
              .dtype = q->dtype,
              .heads = v->shape[1] < q->shape[1] ? 2 * PAIR : PAIR,
              .time = v->shape[2] % TILE == 0 ? TILE : PART_OF_TILE,
              .width = q->shape[3],
              .value_width = v->shape[3],
              .causal = a->attention.causal,
              .drops = in[GR_DRAW] != NULL,
              .trains = a->trains,
              .accumulates = a->accumulates,
              .heads_inside = a->heads_inside};
    const int64_t whole[] = {PAIR, k.heads, k.time};
    for (int axis = 0; mask && axis < 3; axis++)
        k.mask[axis] = mask->shape[axis] > 1 ? whole[axis] : 1;
    return k;
}

/* Irregular values from -1 to 1, which leave the random generator alone. */
static gr_tensor *pattern(const kind *k, gr_ints shape, double rate) {
    gr_tensor *places = gr_cast(gr_iota(gr_product_of(shape.at, 4), k->device), GR_FLOAT32);
    gr_tensor *values = gr_sin(gr_scale(gr_square(gr_remainder(places, gr_number(1021))), rate));
    return gr_cast(gr_reshape(values, shape), k->dtype);
}

static gr_tensor *operand(const kind *k, int64_t heads, int64_t width, double rate) {
    return k->heads_inside ? gr_permute(pattern(k, GR_INTS(PAIR, k->time, heads, width), rate),
                                        GR_INTS(0, 2, 1, 3))
                           : pattern(k, GR_INTS(PAIR, heads, k->time, width), rate);
}

/* It is irregular, and hides the first keys altogether, so that causal queries there see nothing.
 */
static gr_tensor *mask_of(const kind *k) {
    gr_tensor *values = pattern(k, GR_INTS(k->mask[0], k->mask[1], k->mask[2], k->time), 0.23);
    return gr_logical_and(gr_gt(values, gr_number(-0.5)),
                          gr_ge(gr_iota(k->time, k->device), gr_number(PADDING)));
}

/* The weights that the library does not drop. Attending to rows of the identity reveals them. */
static gr_tensor *kept_weights(gr_tensor **in, const gr_flash_attrs *a) {
    gr_tensor *v = in[GR_VALUES];
    int64_t time = gr_size(v, -2), width = gr_size(v, -1);
    gr_tensors columns = gr_list((int)gr_ceil_div(time, width));
    gr_tensor *identity = gr_eye(time, columns.count * width, v->dtype, v->device);
    for (int i = 0; i < columns.count; i++) {
        in[GR_VALUES] = gr_expand(gr_narrow(identity, 1, i * width, width), gr_shape(v));
        gr_tensors results = gr_flash_forward(in, a);
        columns.at[i] = results.count ? results.at[0] : gr_poison();
    }
    in[GR_VALUES] = v;
    return gr_ne(gr_narrow(gr_cat(columns, -1), -1, 0, time), gr_number(0));
}

static void compare(gr_tensor *found, gr_tensor *wanted, const char *what) {
    double error = gr_item(gr_largest(gr_abs(gr_sub(found, wanted)), GR_ALL_AXES, false));
    double size = gr_item(gr_largest(gr_abs(wanted), GR_ALL_AXES, false));
    if (!gr_failed() && !(error <= TOLERANCE * size))
        gr_fail("cuDNN's fused attention is wrong on a test input: its %s is off by %g where the "
                "largest is %g. Try another version of cuDNN, or compute attention in float32",
                what, error, size);
}

static void check(gr_tensor *draw, gr_flash_attrs a, const kind *k) {
    static const char *const gradients[] = {"gradient of q", "gradient of k", "gradient of v"};
    gr_tensor *in[GR_ATTENTION_GRAD + 1] = {[GR_QUERIES] = operand(k, k->heads, k->width, 0.37),
                                            [GR_KEYS] = operand(k, PAIR, k->width, 0.47),
                                            [GR_VALUES] = operand(k, PAIR, k->value_width, 0.57),
                                            [GR_MASK] = k->mask[0] ? mask_of(k) : NULL,
                                            [GR_DRAW] = draw,
                                            [GR_ATTENTION_GRAD] =
                                                operand(k, k->heads, k->value_width, 0.71)};
    gr_tensor *plain[GR_ATTENTION_GRAD + 1];
    a.attention.scale = 2 / sqrt((double)k->width);
    a.attention.window = INT64_MAX;
    if (gr_failed()) return;
    gr_tensors results = gr_flash_forward(in, &a);
    if (results.count < 2) return; /* the library refused it */

    for (int i = 0; i <= GR_ATTENTION_GRAD; i++) plain[i] = gr_widen(in[i]);
    if (draw) plain[GR_DRAW] = kept_weights(in, &a);
    if (gr_failed()) return;
    gr_tensors wanted = gr_unfused(&gr_op_attend, plain, &a.attention);
    if (wanted.count) compare(results.at[0], wanted.at[0], "result");
    if (!a.trains || gr_failed()) return;
    results = gr_flash_backward(in, &a, results);
    wanted = gr_unfused(&gr_op_attend_grad, plain, &a.attention);
    for (int i = GR_QUERIES; i <= GR_VALUES && !gr_failed(); i++)
        compare(results.at[i], wanted.at[i], gradients[i]);
}

/* ---- The kinds that have passed ---- */

static void *passed; /* a tree, for tsearch */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int order_of_kinds(const void *a, const void *b) { return memcmp(a, b, sizeof(kind)); }

static bool has_passed(const kind *k) {
    pthread_mutex_lock(&mutex);
    bool found = tfind(k, &passed, order_of_kinds) != NULL;
    pthread_mutex_unlock(&mutex);
    return found;
}

/* Without the memory to remember it, a kind is checked again. */
static void remember(const kind *k) {
    kind *copy = malloc(sizeof *copy);
    if (!copy) return;
    *copy = *k;
    pthread_mutex_lock(&mutex);
    kind **kept = (kind **)tsearch(copy, &passed, order_of_kinds);
    if (!kept || *kept != copy) free(copy);
    pthread_mutex_unlock(&mutex);
}

void gr_check_flash(gr_tensor **in, const gr_flash_attrs *a) {
    if (gr_failed()) return;
    kind k = kind_of(in, a);
    if (has_passed(&k)) return;

    /* The check is no part of the caller's trace, graph or recomputed block. */
    gr_trace_state *trace = gr_current_trace();
    gr_context *context = gr_current_context();
    struct gr_region *region = context->region;
    bool was_suspended = trace->is_suspended, was_enabled = gr_set_grad_enabled(false);
    trace->is_suspended = trace->tracer != NULL;
    context->region = NULL;
    size_t mark = gr_pool_begin();
    check(in[GR_DRAW], *a, &k);
    gr_pool_end(mark);
    context->region = region;
    trace->is_suspended = was_suspended;
    gr_set_grad_enabled(was_enabled);
    if (!gr_failed()) remember(&k);
}
