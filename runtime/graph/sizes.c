/* The ops by which an exported model reads sizes, computes with them, and checks what its forward
 * assumed about them. A size is a number operand, which gr_run_call passes on as a number. */
#include <math.h>

#include "runtime/dispatch/autocast.h"
#include "runtime/ops/ops.h"

static bool is_converted_by_autocast(gr_dtype dtype) {
    return dtype == GR_FLOAT32 || gr_is_half(dtype);
}

/* Autocast chooses the precision of each result, whichever that had during the export. */
static bool dtype_fits(gr_dtype found, gr_dtype exported) {
    return found == exported || (gr_autocast() != GR_NO_DTYPE && is_converted_by_autocast(found) &&
                                 is_converted_by_autocast(exported));
}

/* A size of -1 is free. */
static void fixed_shape_decompose(gr_call *c) {
    const gr_new_attrs *a = c->attrs;
    const gr_tensor *x = c->in[0];
    if (!GR_REQUIRE(x->rank == a->shape.count && dtype_fits(x->dtype, a->dtype),
                    "the model was exported for %s with %d axes, but got %s of shape %s",
                    gr_dtype_name(a->dtype), a->shape.count, gr_dtype_name(x->dtype),
                    gr_shape_text(x)))
        return;
    for (int i = 0; i < x->rank; i++)
        if (a->shape.at[i] != -1 && a->shape.at[i] != x->shape[i])
            gr_fail("axis %lld of shape %s must have size %lld: the model's forward read that "
                    "size, so exporting fixed it",
                    gr_shown(i), gr_shape_text(x), (long long)a->shape.at[i]);
}

GR_OP(fixed_shape,
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(gr_new_attrs, shape, INTS),
                GR_ATTR(gr_new_attrs, dtype, DTYPE)),
      .attrs_size = sizeof(gr_new_attrs), .decompose = fixed_shape_decompose);

static void axis_size_decompose(gr_call *c) {
    int *axis = &((gr_axis_attrs *)c->attrs)->axis;
    if (gr_check_real_axis(axis, c->in[0])) gr_return(c, gr_number((double)c->in[0]->shape[*axis]));
}

GR_OP(axis_size, GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(gr_axis_attrs, axis, AXIS)),
      .attrs_size = sizeof(gr_axis_attrs), .decompose = axis_size_decompose);

typedef struct size_attrs {
    double a, b;
    int sign;
} size_attrs;

#define TWO_SIZES(...)                                                                             \
    GR_PARAMS(GR_ATTR(size_attrs, a, NUMBER),                                                      \
              GR_ATTR(size_attrs, sign, CHOICE, GR_CHOICES(__VA_ARGS__)),                          \
              GR_ATTR(size_attrs, b, NUMBER)),                                                     \
        .attrs_size = sizeof(size_attrs)

/* As Lua computes it. */
static void size_arithmetic_decompose(gr_call *c) {
    const size_attrs *s = c->attrs;
    double a = s->a, b = s->b;
    gr_return(c, gr_number((double[]){a + b, a - b, a * b, a / b, a - floor(a / b) * b,
                                      pow(a, b)}[s->sign]));
}

GR_OP(size_arithmetic, TWO_SIZES("+", "-", "*", "/", "%", "^"),
      .decompose = size_arithmetic_decompose);

static void size_check_decompose(gr_call *c) {
    const size_attrs *s = c->attrs;
    if (!(bool[]){s->a < s->b, s->a <= s->b, s->a == s->b, s->a != s->b}[s->sign])
        gr_fail("the model's forward compared two sizes, and the exported ops hold only if %.15g "
                "%s %.15g",
                s->a, c->op->params[1].choices[s->sign], s->b);
}

GR_OP(size_check, TWO_SIZES("<", "<=", "==", "~="), .decompose = size_check_decompose);
