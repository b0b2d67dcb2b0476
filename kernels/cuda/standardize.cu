/* The kernels of layer, RMS and batch norm, and of batch norm's running statistics. */
#include "kernels/cuda/standardize.cuh"

namespace {

const gr_standardize_attrs *attrs_of(const gr_launch *k) {
    return (const gr_standardize_attrs *)k->attrs;
}

/* `in` starts at x, which the weight follows. A fused add has appended its other operand. */
gr_standardizing operands_of(const gr_launch *k, const gr_view *const *in, const gr_view *moments,
                             bool add, bool relu) {
    gr_standardizing p = {gr_floats_of(in[0])};
    p.weight = gr_floats_of(in[1]);
    p.moments = {moments->data, moments->dtype, moments->shape[1], attrs_of(k)->eps};
    p.result = {gr_floats_of(k->out[0]), gr_floats_of(add ? k->in[k->n_in - 1] : nullptr), k->dtype,
                relu};
    p.rows = in[0]->shape[0];
    p.width = in[0]->shape[1];
    p.centred = attrs_of(k)->centred;
    return p;
}

gr_kernel_needs prepare(const gr_launch *k) {
    int64_t rows = k->in[0]->shape[0], width = k->in[0]->shape[1];
    if (rows == 0 || width == 0) return {0, "the matrix is empty"};
    if (attrs_of(k)->axis == 1) return {k->n_out >= 3 ? gr_rows_grad_workspace(rows, width) : 0};
    return {gr_columns_workspace(rows, width),
            width > INT32_MAX ? "the matrix is too wide" : nullptr};
}

template <bool add, bool relu> void standardize(const gr_launch *k) {
    gr_standardizing p = operands_of(k, k->in, k->out[1], add, relu);
    p.bias = gr_floats_of(k->in[2]);
    if (attrs_of(k)->axis == 1) return gr_standardize_rows(k, p);
    gr_measure_columns(k, p);
    gr_finish_columns(k, p);
}

template <bool add, bool relu> void standardize_with(const gr_launch *k) {
    gr_standardizing p = operands_of(k, k->in, k->in[3], add, relu);
    p.bias = gr_floats_of(k->in[2]);
    gr_finish_columns(k, p);
}

template <bool add> void standardize_grad(const gr_launch *k) {
    gr_standardizing p = operands_of(k, k->in + 1, k->in[3], add, false);
    p.g = gr_floats_of(k->in[0]);
    p.weight_grad = (float *)k->out[1]->data;
    p.bias_grad = (float *)k->out[2]->data;
    p.result.copy = gr_floats_of(k->n_out > 3 ? k->out[3] : nullptr);
    if (attrs_of(k)->axis == 1) return gr_differentiate_rows(k, p);
    gr_measure_columns(k, p);
    gr_finish_columns(k, p);
}

/* Like an optimizer, it does nothing while a fault waits to be raised. */
__global__ void track(gr_view means, gr_view variances, gr_view moments, gr_tracking_attrs a,
                      const gr_fault *fault) {
    if (fault->kind != GR_NO_FAULT) return;
    GR_GRID_LOOP(i, means.shape[0]) {
        for (int row = 0; row < 2; row++) {
            const gr_view &x = row == 0 ? means : variances;
            double measured = gr_load<double>(moments.data, moments.dtype,
                                              row * moments.stride[0] + i * moments.stride[1]);
            double before = gr_load<double>(x.data, x.dtype, i * x.stride[0]);
            gr_store(x.data, x.dtype, i * x.stride[0],
                     a.kept * before + (row == 0 ? a.shares[0] : a.shares[1]) * measured);
        }
    }
}

void track_moments(const gr_launch *k) {
    int64_t count = k->out[0]->shape[0];
    GR_LAUNCH(track, gr_blocks(count), gr_block_for(count), 0, k, *k->out[0], *k->out[1], *k->in[2],
              *(const gr_tracking_attrs *)k->attrs, k->fault);
}

constexpr uint32_t FORWARD = GR_IN(0) | GR_OUT(0), BACKWARD = FORWARD | GR_IN(1);

} // namespace

#define WITH_EPILOGUES(id)                                                                         \
    GR_CUDA_KERNEL(id, GR_NARROW_FLOATS, id<false, false>, prepare, FORWARD);                      \
    GR_CUDA_KERNEL(id##_then_relu, GR_NARROW_FLOATS, id<false, true>, prepare, FORWARD);           \
    GR_CUDA_KERNEL(id##_then_add, GR_NARROW_FLOATS, id<true, false>, prepare, FORWARD);            \
    GR_CUDA_KERNEL(id##_then_add_then_relu, GR_NARROW_FLOATS, id<true, true>, prepare, FORWARD)
WITH_EPILOGUES(standardize);
WITH_EPILOGUES(standardize_with);
GR_CUDA_KERNEL(standardize_grad, GR_NARROW_FLOATS, standardize_grad<false>, prepare, BACKWARD);
GR_CUDA_KERNEL(standardize_grad_then_add, GR_NARROW_FLOATS, standardize_grad<true>, prepare,
               BACKWARD);
GR_CUDA_KERNEL(standardize_grad_then_add_and_cast, GR_ONLY(GR_FLOAT32), standardize_grad<true>,
               prepare);
GR_CUDA_KERNEL(track_moments, GR_FLOATS, track_moments);
