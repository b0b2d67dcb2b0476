/* The three convolution ops: their operands laid out for cuDNN, and the bias added afterwards. */
#include "kernels/cuda/convolution.h"
#include "kernels/cuda/epilogue.cuh"

namespace {

/* Transposes each of the rows x columns matrices that make up `from`. Weights are small enough
 * for the cache to absorb the strided reads. */
template <class Bits>
__global__ void transpose_each(Bits *to, const Bits *from, int64_t count, int64_t rows,
                               int64_t columns) {
    GR_GRID_LOOP(i, count) {
        int64_t matrix = i, row = gr_divmod(matrix, rows), column = gr_divmod(matrix, columns);
        to[i] = from[(matrix * rows + row) * columns + column];
    }
}

template <class Bits>
void transpose_as(const gr_launch *k, void *to, const void *from, int64_t count, int64_t rows,
                  int64_t columns) {
    GR_LAUNCH(transpose_each<Bits>, gr_blocks(count), GR_BLOCK, 0, k, (Bits *)to,
              (const Bits *)from, count, rows, columns);
}

void transpose(const gr_launch *k, void *to, const void *from, int64_t count, int64_t rows,
               int64_t columns) {
    auto by_size = gr_is_half(k->dtype)     ? transpose_as<uint16_t>
                   : k->dtype == GR_FLOAT32 ? transpose_as<uint32_t>
                                            : transpose_as<uint64_t>;
    by_size(k, to, from, count, rows, columns);
}

/* The workspace holds a copy of each tensor that cuDNN may be unable to use in place, and then
 * cuDNN's own. Our weights are channels-first, and an input may be a view at any address, which
 * `prepare` does not see. A result is always a new buffer. */
struct job {
    gr_convolution convolution;
    const gr_view *parts[GR_CONV_PARTS];
    size_t places[GR_CONV_PARTS + 1];
};

enum { PLACE_ALIGNMENT = 256 };

job job_of(const gr_launch *k, gr_conv_part result) {
    const gr_view *first = k->in[0], *second = k->in[1], *out = k->out[0];
    const gr_view *x = result == GR_CONV_X ? out : result == GR_CONV_W ? second : first;
    const gr_view *w = result == GR_CONV_W ? out : second, *y = result == GR_CONV_Y ? out : first;
    job j = {
        {result, k->dtype, x->shape[0], x->shape[1], y->shape[1], *(const gr_conv_attrs *)k->attrs},
        {x, w, y},
        {}};
    for (int i = 0; i < GR_CONV_PARTS; i++) {
        int64_t count = i == GR_CONV_W || i != result ? gr_count(j.parts[i]) : 0;
        j.places[i + 1] =
            j.places[i] + gr_round_up(count * gr_dtype_size(k->dtype), PLACE_ALIGNMENT);
    }
    return j;
}

template <gr_conv_part result> gr_kernel_needs prepare(const gr_launch *k) {
    job j = job_of(k, result);
    gr_kernel_needs needs = gr_cudnn_prepare(&j.convolution);
    needs.workspace += j.places[GR_CONV_PARTS] + PLACE_ALIGNMENT;
    return needs;
}

template <gr_conv_part result> void run(const gr_launch *k) {
    job j = job_of(k, result);
    char *workspace = (char *)k->workspace + -(uintptr_t)k->workspace % PLACE_ALIGNMENT;
    const gr_view *w = j.parts[GR_CONV_W];
    int64_t channels = w->shape[1], taps = gr_product_of(w->shape + 2, w->rank - 2);
    void *data[GR_CONV_PARTS];
    for (int i = 0; i < GR_CONV_PARTS; i++) {
        const gr_view *part = j.parts[i];
        bool reorder = i == GR_CONV_W && channels > 1 && taps > 1;
        bool moves = reorder || (i != result && (uintptr_t)part->data % GR_CONV_ALIGNMENT != 0);
        data[i] = moves ? workspace + j.places[i] : part->data;
        if (moves && i != result)
            transpose(k, data[i], part->data, gr_count(part), reorder ? channels : 1,
                      reorder ? taps : 1);
    }
    gr_cudnn_convolve(&j.convolution, data, workspace + j.places[GR_CONV_PARTS], k->stream);
    if (result == GR_CONV_W && data[result] != w->data)
        transpose(k, w->data, data[result], gr_count(w), taps, channels);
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
