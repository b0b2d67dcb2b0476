/* Diagonals and triangles of matrices. An offset above zero is above the main diagonal. */
#include <stdlib.h>

#include "runtime/ops/ops.h"

typedef struct diagonal_attrs {
    int64_t offset;
    int axis1, axis2;
    gr_ints shape; /* of the tensor that has the diagonal */
} diagonal_attrs;

/* ---- Viewing a diagonal, and its adjoint, which puts one among zeros ---- */

extern const gr_op gr_op_diagonal;

static void among_zeros_infer(gr_call *c) {
    gr_output(c, ((const diagonal_attrs *)c->attrs)->shape, c->in[0]->dtype);
}

static void among_zeros_fill(gr_call *c) {
    gr_write(GR_APPLY(diagonal, c->attrs, gr_write(c->out[0], gr_number(0))), c->in[0]);
}

static void among_zeros_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(diagonal, v->attrs, v->grad_out[0]);
}

GR_OP(among_zeros, .attrs_size = sizeof(diagonal_attrs), .infer = among_zeros_infer,
      .batch = gr_batch_by_fill, .fill = among_zeros_fill, .vjp = among_zeros_vjp);

static void diagonal_infer(gr_call *c) {
    diagonal_attrs *a = c->attrs;
    const gr_tensor *x = c->in[0];
    if (!gr_check_matrices(x) || !gr_check_axis(&a->axis1, x->rank) ||
        !gr_check_axis(&a->axis2, x->rank) ||
        !GR_REQUIRE(a->axis1 != a->axis2, "axis %lld is given twice", gr_shown(a->axis1)))
        return;
    a->shape = gr_shape(x);
    gr_ints shape = {0};
    int64_t stride[GR_MAX_RANK], row = gr_max(-a->offset, 0), column = gr_max(a->offset, 0);
    for (int axis = 0; axis < x->rank; axis++) {
        if (axis == a->axis1 || axis == a->axis2) continue;
        stride[shape.count] = x->stride[axis];
        gr_ints_push(&shape, x->shape[axis]);
    }
    stride[shape.count] = x->stride[a->axis1] + x->stride[a->axis2];
    gr_ints_push(&shape, gr_max(gr_min(x->shape[a->axis1] - row, x->shape[a->axis2] - column), 0));
    gr_output_view(c, shape, stride, row * x->stride[a->axis1] + column * x->stride[a->axis2]);
}

static void diagonal_vjp(gr_vjp *v) {
    v->grad_in[0] = GR_APPLY(among_zeros, v->attrs, v->grad_out[0]);
}

/* The offset comes first in the attributes, and goes by either of PyTorch's names. */
#define WITH_OFFSET(id, ...)                                                                       \
    GR_PARAMS(GR_INPUT(x, TENSOR), GR_INPUT(id, INT, .optional = true), ##__VA_ARGS__),            \
        .attrs_size = sizeof(diagonal_attrs)

GR_OP(diagonal,
      .doc = "A view whose last axis is a diagonal of two axes, by default the first two.",
      WITH_OFFSET(offset, GR_ATTR(diagonal_attrs, axis1, AXIS, .optional = true),
                  GR_ATTR(diagonal_attrs, axis2, AXIS, .optional = true, .fallback = 1)),
      .infer = diagonal_infer, .vjp = diagonal_vjp);

gr_tensor *gr_diagonal(gr_tensor *x, int64_t offset, int axis1, int axis2) {
    return GR_APPLY(diagonal, (&(diagonal_attrs){offset, axis1, axis2}), x);
}

gr_tensor *gr_diag_embed(gr_tensor *x, int64_t offset) {
    int last = -1;
    if (!gr_check_real_axis(&last, x)) return gr_poison();
    diagonal_attrs a = {offset, -2, -1, gr_shape(x)};
    a.shape.at[last] += llabs(offset);
    gr_ints_push(&a.shape, a.shape.at[last]);
    return GR_APPLY(among_zeros, &a, x);
}

static int64_t offset_of(const gr_call *c) { return ((const diagonal_attrs *)c->attrs)->offset; }

static void diag_embed_decompose(gr_call *c) {
    gr_return(c, gr_diag_embed(c->in[0], offset_of(c)));
}

GR_OP(diag_embed, .doc = "Matrices with the last axis of `x` on a diagonal, and zeros elsewhere.",
      WITH_OFFSET(offset), .decompose = diag_embed_decompose);

static void diag_decompose(gr_call *c) {
    gr_tensor *x = c->in[0];
    if (x->rank == 1) diag_embed_decompose(c);
    else if (GR_REQUIRE(x->rank == 2, "expected a vector or a matrix, not shape %s",
                        gr_shape_text(x)))
        gr_return(c, gr_clone(gr_diagonal(x, offset_of(c), 0, 1)));
}

GR_OP(diag, .doc = "The matrix with a vector on a diagonal, or a copy of a matrix's diagonal.",
      WITH_OFFSET(diagonal), .decompose = diag_decompose);

static gr_tensor *triangle(gr_tensor *x, int64_t diagonal,
                           gr_tensor *(*keeps)(gr_tensor *, gr_tensor *)) {
    if (!gr_check_matrices(x)) return gr_poison();
    /* Vectors compare floats fastest, and those count exactly up to 2^24. */
    gr_dtype counter = gr_size(x, -1) < 1 << 24 ? GR_FLOAT32 : GR_INT64;
    gr_tensor *edge =
        gr_cast(gr_shift(gr_iota(gr_size(x, -2), x->device), (double)diagonal), counter);
    gr_tensor *column = gr_cast(gr_iota(gr_size(x, -1), x->device), counter);
    return gr_where(keeps(column, gr_unsqueeze(edge, 1)), x,
                    gr_full(GR_SCALAR, 0, x->dtype, x->device));
}

gr_tensor *gr_tril(gr_tensor *x, int64_t diagonal) { return triangle(x, diagonal, gr_le); }

static void tril_decompose(gr_call *c) { gr_return(c, gr_tril(c->in[0], offset_of(c))); }
static void triu_decompose(gr_call *c) { gr_return(c, triangle(c->in[0], offset_of(c), gr_ge)); }

GR_OP(tril, .doc = "The last two axes with zeros above a diagonal.", WITH_OFFSET(diagonal),
      .decompose = tril_decompose, .in_place = true);
GR_OP(triu, .doc = "The last two axes with zeros below a diagonal.", WITH_OFFSET(diagonal),
      .decompose = triu_decompose, .in_place = true);
