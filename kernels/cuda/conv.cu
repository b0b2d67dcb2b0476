/* The three convolution ops: their operands laid out for cuDNN, and the bias added afterwards. */
#include <string.h>

#include "kernels/cuda/cublas.h"
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/workspace.cuh"

extern "C" {
#include "kernels/cuda/convolution_graph.h"
#include "kernels/cuda/cudnn_library.h"
}

namespace {

/* The workspace holds a copy of each tensor that cuDNN may be unable to use in place, and then
 * cuDNN's own. Our images are channels-last and our weights channels-first, so one or the other is
 * rearranged. An input may also be a view at any address, which `prepare` does not see. */
struct job {
    gr_convolution convolution;
    const gr_view *parts[GR_CONV_PARTS];
    void *copies[GR_CONV_PARTS];
    gr_workspace rest;

    job(const gr_launch *k, gr_conv_part result) : rest(k) {
        const gr_view *first = k->in[0], *second = k->in[1], *out = k->out[0];
        parts[GR_CONV_X] = result == GR_CONV_X ? out : result == GR_CONV_W ? second : first;
        parts[GR_CONV_W] = result == GR_CONV_W ? out : second;
        parts[GR_CONV_Y] = result == GR_CONV_Y ? out : first;
        describe(result, k->dtype, *(const gr_conv_attrs *)k->attrs);
        for (int i = 0; i < GR_CONV_PARTS; i++) {
            bool stays = i == result && i != GR_CONV_W && k->dtype != GR_FLOAT32;
            copies[i] = rest.take(stays ? 0 : gr_count(parts[i]) * gr_dtype_size(k->dtype));
        }
    }

    void describe(gr_conv_part result, gr_dtype dtype, const gr_conv_attrs &a) {
        gr_convolution &c = convolution;
        memset(&c, 0, sizeof c);
        c.result = result, c.dtype = dtype, c.attrs.groups = a.groups;
        c.batch = parts[GR_CONV_X]->shape[0], c.inputs = parts[GR_CONV_X]->shape[1];
        c.outputs = parts[GR_CONV_Y]->shape[1];
        gr_window &w = c.attrs.window;
        w.rank = a.window.rank;
        for (auto axes : {&gr_window::in, &gr_window::out, &gr_window::size, &gr_window::stride,
                          &gr_window::dilation, &gr_window::before})
            memcpy(w.*axes, a.window.*axes, w.rank * sizeof(int64_t));
    }

    gr_cudnn_problem problem(bool tf32) {
        convolution.channels_first = convolution.dtype == GR_FLOAT32 && !tf32;
        return {gr_plan_convolution, &convolution, sizeof convolution};
    }
};

/* Another thread may change the TF32 setting before `run`, so float32 gets both plans at once. */
template <gr_conv_part result> gr_kernel_needs prepare(const gr_launch *k) {
    job j(k, result);
    gr_kernel_needs strict = gr_cudnn_prepare(j.problem(false)),
                    fast = gr_cudnn_prepare(j.problem(true));
    return {j.rest.bytes() + gr_max(strict.workspace, fast.workspace), strict.refusal};
}

/* A dense tensor as batch x channels x positions, in either layout. */
gr_view laid_out(const gr_view *x, void *data, bool channels_first) {
    int64_t channels = x->shape[1], positions = gr_product_of(x->shape + 2, x->rank - 2);
    return {data,
            x->dtype,
            3,
            {x->shape[0], channels, positions},
            {channels * positions, channels_first ? positions : 1, channels_first ? 1 : channels}};
}

void copy(const gr_launch *k, const gr_view &to, const gr_view &from) {
    const gr_view *views[] = {&from, &to};
    gr_launch copying = *k;
    copying.kernel = gr_cuda_find("copy", k->dtype);
    copying.in = views, copying.out = views + 1, copying.n_in = copying.n_out = 1;
    copying.kernel->run(&copying);
}

template <gr_conv_part result> void run(const gr_launch *k) {
    job j(k, result);
    gr_cudnn_problem problem =
        j.problem(gr_tf32_allowed() && !gr_cudnn_prepare(j.problem(true)).refusal);
    gr_view ours[GR_CONV_PARTS], theirs[GR_CONV_PARTS];
    void *data[GR_CONV_PARTS];
    for (int i = 0; i < GR_CONV_PARTS; i++) {
        ours[i] = laid_out(j.parts[i], j.parts[i]->data, i == GR_CONV_W);
        theirs[i] = laid_out(j.parts[i], j.copies[i], j.convolution.channels_first);
        bool differs = j.convolution.channels_first != (i == GR_CONV_W) && ours[i].shape[1] > 1 &&
                       ours[i].shape[2] > 1;
        bool moves = differs || (uintptr_t)ours[i].data % GR_CUDNN_ALIGNMENT != 0;
        data[i] = moves ? theirs[i].data : ours[i].data;
        if (moves && i != result) copy(k, theirs[i], ours[i]);
    }
    gr_cudnn_run(problem, data, GR_CONV_PARTS, j.rest.take(0), k->stream);
    if (data[result] != ours[result].data) copy(k, ours[result], theirs[result]);
}

template <bool relu> void convolve(const gr_launch *k) {
    run<GR_CONV_Y>(k);
    gr_run_epilogue(k, relu);
}

} // namespace

GR_CUDA_KERNEL(convolve, GR_FLOATS, convolve<false>, prepare<GR_CONV_Y>);
GR_CUDA_KERNEL(convolve_then_relu, GR_FLOATS, convolve<true>, prepare<GR_CONV_Y>);
GR_CUDA_KERNEL(convolve_input_grad, GR_FLOATS, run<GR_CONV_X>, prepare<GR_CONV_X>);
GR_CUDA_KERNEL(convolve_weight_grad, GR_FLOATS, run<GR_CONV_W>, prepare<GR_CONV_W>);
