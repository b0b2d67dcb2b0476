/* Tensors made from nothing: constants and ranges. */
#include <math.h>

#include "runtime/ops/ops.h"

gr_new_attrs gr_new_settings(const gr_call *c) {
    gr_new_attrs a = *(const gr_new_attrs *)c->attrs;
    if (c->n_in == 0) return a;
    a.shape = gr_shape(c->in[0]);
    if (a.dtype == GR_NO_DTYPE) a.dtype = c->in[0]->dtype;
    if (a.device == GR_NO_DEVICE) a.device = c->device;
    return a;
}

void gr_return_new(gr_call *c, gr_tensor *x) {
    if (c->is_mapped) x = gr_mapped_like(x, c->in[0]);
    gr_return(c, gr_set_requires_grad(x, ((const gr_new_attrs *)c->attrs)->requires_grad));
}

gr_tensor *gr_full(gr_ints shape, double value, gr_dtype dtype, gr_device device) {
    return gr_write(gr_empty(shape, dtype, device), gr_number(value));
}

gr_tensor *gr_full_like(const gr_tensor *x, double value) {
    return gr_full(gr_shape(x), value, x->dtype, x->device);
}

gr_tensor *gr_constant_like(const gr_tensor *x, double value) {
    return gr_expand(gr_full(GR_SCALAR, value, x->dtype, x->device), gr_shape(x));
}

typedef struct full_attrs {
    gr_new_attrs new;
    double value;
} full_attrs;

static void return_full(gr_call *c, double value) {
    gr_new_attrs a = gr_new_settings(c);
    gr_return_new(c, gr_full(a.shape, value, a.dtype, a.device));
}

static void zeros_decompose(gr_call *c) { return_full(c, 0); }
static void ones_decompose(gr_call *c) { return_full(c, 1); }
static void full_decompose(gr_call *c) { return_full(c, ((const full_attrs *)c->attrs)->value); }

#define FROM_SHAPE GR_NEW_OPTIONS(GR_FLOAT32, GR_CPU)
#define FROM_MODEL GR_NEW_OPTIONS(GR_NO_DTYPE, GR_NO_DEVICE)

GR_OP(zeros, .doc = "A tensor of zeros.", GR_PARAMS(GR_NEW_SHAPE, FROM_SHAPE),
      .attrs_size = sizeof(gr_new_attrs), .decompose = zeros_decompose);
GR_OP(empty, .doc = "A tensor to be filled later; it starts as zeros.",
      GR_PARAMS(GR_NEW_SHAPE, FROM_SHAPE), .attrs_size = sizeof(gr_new_attrs),
      .decompose = zeros_decompose);
GR_OP(ones, .doc = "A tensor of ones.", GR_PARAMS(GR_NEW_SHAPE, FROM_SHAPE),
      .attrs_size = sizeof(gr_new_attrs), .decompose = ones_decompose);
GR_OP(full, .doc = "A tensor with `value` in every element.",
      GR_PARAMS(GR_ATTR(gr_new_attrs, shape, INTS), GR_ATTR(full_attrs, value, NUMBER), FROM_SHAPE),
      .attrs_size = sizeof(full_attrs), .decompose = full_decompose);
GR_OP(zeros_like, .doc = "Zeros in the shape and dtype of `x`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), FROM_MODEL), .attrs_size = sizeof(gr_new_attrs),
      .decompose = zeros_decompose);
GR_OP(empty_like, .doc = "`empty` in the shape and dtype of `x`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), FROM_MODEL), .attrs_size = sizeof(gr_new_attrs),
      .decompose = zeros_decompose);
GR_OP(ones_like, .doc = "Ones in the shape and dtype of `x`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), FROM_MODEL), .attrs_size = sizeof(gr_new_attrs),
      .decompose = ones_decompose);
GR_OP(full_like, .doc = "`value` in the shape and dtype of `x`.",
      GR_PARAMS(GR_INPUT(x, TENSOR), GR_ATTR(full_attrs, value, NUMBER), FROM_MODEL),
      .attrs_size = sizeof(full_attrs), .decompose = full_decompose);

static void iota_infer(gr_call *c) {
    const gr_new_attrs *a = c->attrs;
    c->device = a->device;
    gr_output(c, a->shape, GR_INT64);
}

GR_OP(iota, .attrs_size = sizeof(gr_new_attrs), .infer = iota_infer, .never_faults = true);

gr_tensor *gr_iota(int64_t count, gr_device device) {
    return gr_apply(&gr_op_iota, &(gr_new_attrs){.device = device, .shape = GR_INTS(count)},
                    GR_NO_INPUTS);
}

typedef struct arange_attrs {
    gr_new_attrs new;
    double start, stop, step;
} arange_attrs;

static void arange_decompose(gr_call *c) {
    const arange_attrs *a = c->attrs;
    double start = isnan(a->stop) ? 0 : a->start, stop = isnan(a->stop) ? a->start : a->stop;
    double count = ceil((stop - start) / a->step);
    if (!GR_REQUIRE(isfinite(a->step) && fabs(count) < 0x1p53,
                    "cannot count from %g to %g in steps of %g", start, stop, a->step))
        return;
    bool whole = start == trunc(start) && stop == trunc(stop) && a->step == trunc(a->step);
    gr_dtype dtype = a->new.dtype != GR_NO_DTYPE ? a->new.dtype : whole ? GR_INT64 : GR_FLOAT32;
    gr_tensor *steps = gr_iota((int64_t)fmax(count, 0), a->new.device);
    if (!whole || gr_is_float(dtype)) steps = gr_cast(steps, GR_FLOAT64);
    gr_return_new(c, gr_cast(gr_shift(gr_scale(steps, a->step), start), dtype));
}

GR_OP(arange, .doc = "From `start` up to but not including `stop`; with one number, from 0.",
      GR_PARAMS(GR_ATTR(arange_attrs, start, NUMBER),
                GR_ATTR(arange_attrs, stop, NUMBER, .optional = true, .fallback = NAN),
                GR_ATTR(arange_attrs, step, NUMBER, .optional = true, .fallback = 1),
                GR_NEW_OPTIONS(GR_NO_DTYPE, GR_CPU)),
      .attrs_size = sizeof(arange_attrs), .decompose = arange_decompose);

/* Each half counts from its own end, so that both ends are exact. */
gr_tensor *gr_linspace(gr_tensor *first, gr_tensor *last, int64_t count, gr_device device) {
    gr_tensor *done = gr_cast(gr_iota(count, device), GR_FLOAT64);
    double gaps = fmax((double)count - 1, 1);
    gr_tensor *step = gr_div(gr_sub(gr_add(gr_full(GR_SCALAR, 0, GR_FLOAT64, device), last), first),
                             gr_number(gaps));
    return gr_where(gr_lt(done, gr_number(gaps / 2)), gr_add(first, gr_mul(done, step)),
                    gr_add(last, gr_mul(gr_shift(done, -gaps), step)));
}

typedef struct linspace_attrs {
    gr_new_attrs new;
    double start, stop;
    int64_t steps;
    double base;
} linspace_attrs;

static gr_tensor *evenly_spaced(const linspace_attrs *a) {
    if (a->steps < 0)
        return gr_fail("'steps' must not be negative, but is %lld", (long long)a->steps);
    return gr_linspace(gr_number(a->start), gr_number(a->stop), a->steps, a->new.device);
}

static void linspace_decompose(gr_call *c) {
    const linspace_attrs *a = c->attrs;
    gr_return_new(c, gr_cast(evenly_spaced(a), a->new.dtype));
}

static void logspace_decompose(gr_call *c) {
    const linspace_attrs *a = c->attrs;
    gr_return_new(c, gr_cast(gr_pow(gr_number(a->base), evenly_spaced(a)), a->new.dtype));
}

#define SPACING                                                                                    \
    GR_ATTR(linspace_attrs, start, NUMBER), GR_ATTR(linspace_attrs, stop, NUMBER),                 \
        GR_ATTR(linspace_attrs, steps, INT)

GR_OP(linspace, .doc = "`steps` evenly spaced values from `start` to `stop`, both included.",
      GR_PARAMS(SPACING, FROM_SHAPE), .attrs_size = sizeof(linspace_attrs),
      .decompose = linspace_decompose);
GR_OP(logspace, .doc = "`base` to the power of each value of `linspace`.",
      GR_PARAMS(SPACING, GR_ATTR(linspace_attrs, base, NUMBER, .optional = true, .fallback = 10),
                FROM_SHAPE),
      .attrs_size = sizeof(linspace_attrs), .decompose = logspace_decompose);

gr_tensor *gr_eye(int64_t rows, int64_t columns, gr_dtype dtype, gr_device device) {
    gr_tensor *eye = gr_full(GR_INTS(rows, columns), 0, dtype, device);
    gr_write(gr_diagonal(eye, 0, 0, 1), gr_number(1));
    return eye;
}

typedef struct eye_attrs {
    gr_new_attrs new;
    int64_t n, m;
} eye_attrs;

#define SQUARE (-0x1p62)

static void eye_decompose(gr_call *c) {
    const eye_attrs *a = c->attrs;
    gr_return_new(c,
                  gr_eye(a->n, a->m == (int64_t)SQUARE ? a->n : a->m, a->new.dtype, a->new.device));
}

GR_OP(eye, .doc = "The n x m matrix with ones on its diagonal; square unless `m` is given.",
      GR_PARAMS(GR_ATTR(eye_attrs, n, INT),
                GR_ATTR(eye_attrs, m, INT, .optional = true, .fallback = SQUARE), FROM_SHAPE),
      .attrs_size = sizeof(eye_attrs), .decompose = eye_decompose);
