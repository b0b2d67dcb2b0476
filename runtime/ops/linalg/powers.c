/* Powers and exponentials of square matrices. */
#include <math.h>
#include <stdlib.h>

#include "runtime/core/tracing.h"
#include "runtime/ops/linalg/linalg.h"
#include "runtime/ops/norm/magnitude.h"

static void linalg_matrix_power_decompose(gr_call *c) {
    int64_t n = *(const int64_t *)c->attrs;
    gr_tensor *a = c->in[0], *y = NULL;
    if (!gr_check_square(a)) return;
    if (n < 0) a = gr_inverse(gr_checked_matrices(a, true));
    if (n == 0) y = gr_clone(gr_expand(gr_identity_for(a, gr_size(a, -1)), gr_shape(a)));
    for (n = llabs(n); n > 0; n /= 2) {
        if (n % 2) y = y ? gr_matmul(y, a) : a;
        if (n > 1) a = gr_matmul(a, a);
    }
    gr_return_copy(c, y);
}

GR_COMPOSITE(linalg_matrix_power, "A square matrix to a whole power, which may be negative.",
             GR_PARAMS_OF(int64_t, GR_INPUT(a, TENSOR), GR_INPUT(n, INT)));

/* ---- exp(a) = exp(a / 2^s)^(2^s), where s brings the norm below 1 ---- */

enum { MOST_SQUARINGS = 48 };

/* Taylor's series to the dtype's precision, four terms for each matmul (Paterson and Stockmeyer).
 */
static gr_tensor *exponential_series(gr_tensor *a) {
    gr_tensor *powers[5] = {gr_identity_for(a, gr_size(a, -1)), a};
    for (int i = 2; i <= 4; i++) powers[i] = gr_matmul(powers[i - 1], a);
    gr_tensor *y = gr_number(0);
    for (int k = a->dtype == GR_FLOAT64 ? 19 : 11; k >= 0; k--) {
        y = gr_scaled_add(1, y, 1 / tgamma(k + 1), powers[k % 4]);
        if (k > 0 && k % 4 == 0) y = gr_matmul(y, powers[4]);
    }
    return y;
}

static void exponential_infer(gr_call *c) { gr_output(c, gr_shape(c->in[0]), c->in[0]->dtype); }

/* Each matrix is squared only as often as it was halved. A plan cannot read how often that is at
 * most, so it keeps every round. */
static void exponential_fill(gr_call *c) {
    gr_tensor *a = c->in[0];
    if (gr_numel(a) == 0) return;
    gr_tensor *norms = gr_largest(gr_sum(gr_abs(a), GR_INTS(-2), true), GR_INTS(-1), true);
    gr_tensor *divisors =
        gr_maximum(gr_scale(gr_binade(gr_maximum(norms, gr_number(0.5))), 2), gr_number(1));
    double limit = ldexp(1, MOST_SQUARINGS);
    double most = gr_tracing() || a->device == GR_META
                      ? limit
                      : fmin(gr_item(gr_largest(divisors, GR_ALL_AXES, false)), limit);
    gr_tensor *y = exponential_series(gr_div(a, divisors));
    size_t mark = gr_pool_begin();
    for (int round = 0; ldexp(1, round) < most && !gr_failed(); round++) {
        y = gr_where(gr_gt(divisors, gr_number(ldexp(1, round))), gr_matmul(y, y), y);
        gr_pool_end_keeping(mark, (gr_tensors){1, &y});
    }
    gr_write(c->out[0], gr_where(gr_lt(norms, gr_number(limit)), y, gr_number(NAN)));
}

extern const gr_op gr_op_matrix_exponential;

/* The top right block of exp([[a', g], [0, a']]). That is linear in g, which is scaled to size 1 so
 * that it adds no rounds. */
static void exponential_vjp(gr_vjp *v) {
    gr_tensor *at = gr_transposed(v->in[0]), *g = v->grad_out[0];
    int64_t n = gr_size(at, -1);
    gr_tensor *scale = gr_binade_of_length(g, GR_INTS(-2, -1), 0);
    gr_tensor *top = gr_cat(GR_TENSORS(at, gr_div(g, scale)), -1);
    gr_tensor *y = GR_APPLY(matrix_exponential, NULL,
                            gr_cat(GR_TENSORS(top, gr_pad_axis(at, -1, n, 0, 0)), -2));
    v->grad_in[0] = gr_mul(gr_narrow(gr_narrow(y, -2, 0, n), -1, n, n), scale);
}

GR_OP(matrix_exponential, .infer = exponential_infer, .fill = exponential_fill,
      .vjp = exponential_vjp, .saves = GR_IN(0));

static void linalg_matrix_exp_decompose(gr_call *c) {
    gr_dtype dtype = gr_widen_inputs(c, 1);
    if (gr_check_square(c->in[0]))
        gr_return(c, gr_cast(GR_APPLY(matrix_exponential, NULL, c->in[0]), dtype));
}

GR_COMPOSITE(linalg_matrix_exp, "The exponential of a square matrix.",
             GR_PARAMS(GR_INPUT(a, TENSOR)), .autocast = GR_FULL_PRECISION);
