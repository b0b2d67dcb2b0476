/* Kernels that check contiguous values. What they write in place of a bad index is 0. */
#include "kernels/cuda/labels.cuh"

namespace {

__global__ void convert_indices(const void *x, gr_dtype dtype, int64_t *out, int64_t count,
                                int64_t limit, gr_fault *fault) {
    GR_GRID_LOOP(i, count) {
        double value = gr_load<double>(x, dtype, i);
        bool whole = value == trunc(value) && fabs(value) <= (double)limit;
        if (!whole) gr_raise(fault, GR_NOT_AN_INDEX, value, i, limit);
        out[i] = whole ? (int64_t)value : 0;
    }
}

/* Beyond the limit, a dtype skips some whole numbers. */
void to_index(const gr_launch *k) {
    gr_dtype dtype = k->in[0]->dtype;
    int bits = dtype == GR_FLOAT64 ? 53 : dtype == GR_FLOAT32 ? 24 : dtype == GR_FLOAT16 ? 11 : 8;
    int64_t count = gr_count(k->in[0]);
    GR_LAUNCH(convert_indices, gr_blocks(count), GR_BLOCK, 0, k, k->in[0]->data, dtype,
              (int64_t *)k->out[0]->data, count, (int64_t)1 << bits, k->fault);
}

__global__ void copy_finite(const void *x, void *out, gr_dtype dtype, int64_t count,
                            gr_fault *fault) {
    GR_GRID_LOOP(i, count) {
        double value = gr_load<double>(x, dtype, i);
        if (!isfinite(value)) gr_raise(fault, GR_NOT_FINITE, value, i, count);
        gr_store(out, dtype, i, value);
    }
}

void checked_finite(const gr_launch *k) {
    int64_t count = gr_count(k->in[0]);
    GR_LAUNCH(copy_finite, gr_blocks(count), GR_BLOCK, 0, k, k->in[0]->data, k->out[0]->data,
              k->dtype, count, k->fault);
}

__global__ void copy_labels(gr_label_attrs a, const int64_t *labels, int64_t *out, int64_t count,
                            gr_fault *fault) {
    GR_GRID_LOOP(i, count) out[i] = gr_max(gr_class_of(a, labels, i, fault), 0);
}

void check_labels(const gr_launch *k) {
    int64_t count = gr_count(k->in[0]);
    GR_LAUNCH(copy_labels, gr_blocks(count), GR_BLOCK, 0, k, *(const gr_label_attrs *)k->attrs,
              (const int64_t *)k->in[0]->data, (int64_t *)k->out[0]->data, count, k->fault);
}

__global__ void find_outside(gr_range_attrs range, bool scalar, const void *x, gr_dtype dtype,
                             int64_t count, bool *out, gr_fault *fault) {
    if (blockIdx.x == 0 && threadIdx.x == 0) *out = true;
    GR_GRID_LOOP(i, count) {
        double value = gr_load<double>(x, dtype, i);
        if (!(value >= range.low && value <= range.high))
            gr_raise(fault, GR_OUT_OF_RANGE, value, scalar ? -1 : i, range.rule);
    }
}

void within(const gr_launch *k) {
    const gr_view *x = k->in[0];
    GR_LAUNCH(find_outside, gr_blocks(gr_max(gr_count(x), 1)), GR_BLOCK, 0, k,
              *(const gr_range_attrs *)k->attrs, x->rank == 0, x->data, x->dtype, gr_count(x),
              (bool *)k->out[0]->data, k->fault);
}

} // namespace

GR_CUDA_KERNEL(to_index, GR_ONLY(GR_INT64), to_index);
GR_CUDA_KERNEL(checked_finite, GR_FLOATS, checked_finite);
GR_CUDA_KERNEL(check_labels, GR_ONLY(GR_INT64), check_labels);
GR_CUDA_KERNEL(within, GR_ONLY(GR_BOOL), within);
