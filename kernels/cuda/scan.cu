/* y[i+1] = b[i+1] + link[i] y[i] along the middle axis of outer x length x inner, or the same from
 * the end. (b, links), where absent links are 1. Totals are float64 or int64.
 *
 * Each step is an affine map, and maps compose, so a team scans a tile of rows at once. A long line
 * without links is cut into pieces, whose sums a first launch leaves in the workspace. */
#include "kernels/cuda/lines.cuh"

namespace {

template <class T> struct affine {
    T factor, term;
    __device__ T of(T y) const { return term + factor * y; }
    __device__ affine after(affine first) const { return {factor * first.factor, of(first.term)}; }
};

struct operands {
    const void *b, *links;
    void *y; /* NULL when only the sums of the pieces are wanted */
    gr_dtype dtype;
    bool reverse;
};

__device__ int64_t offset_of(const operands &o, const gr_lines &l, const gr_line_thread &w,
                             int64_t done) {
    return w.first + (o.reverse ? l.length - 1 - done : done) * l.inner;
}

/* T is double, or uint64_t so that integers wrap. gr_load and gr_store know it as Stored. */
template <class T, class Stored> __global__ void scan(operands o, gr_lines l, T *sums) {
    __shared__ affine<T> maps[GR_BLOCK];
    gr_line_thread w = gr_line_thread_of(l);
    int thread = (int)threadIdx.x;
    T carried = 0;
    for (int64_t piece = 0; o.y && w.live && piece < w.piece; piece++)
        carried += sums[w.line * l.pieces + piece];

    for (int64_t tile = 0; tile < l.span; tile += GR_LINE_BATCH * l.lanes) {
        int64_t start = w.begin + tile + GR_LINE_BATCH * w.lane;
        affine<T> steps[GR_LINE_BATCH], mine = {1, 0};
        for (int i = 0; i < GR_LINE_BATCH; i++) {
            steps[i] = {1, 0};
            if (start + i >= w.end) continue;
            int64_t at = offset_of(o, l, w, start + i),
                    link = at - (w.outer + !o.reverse) * l.inner;
            if (o.links && start + i > 0) steps[i].factor = gr_load<Stored>(o.links, o.dtype, link);
            steps[i].term = gr_load<Stored>(o.b, o.dtype, at);
            mine = i == 0 ? steps[0] : steps[i].after(mine);
        }
        /* The first lane starts from the carried total, so every map's term becomes a total. */
        if (w.lane == 0 && start > 0) mine.term = mine.of(carried);
        maps[thread] = mine;
        __syncthreads();
        for (int reach = 1; reach < l.lanes; reach *= 2) {
            if (w.lane >= reach) mine = mine.after(maps[thread - reach * l.width]);
            __syncthreads();
            maps[thread] = mine;
            __syncthreads();
        }
        T total = w.lane == 0 ? carried : maps[thread - l.width].term;
        carried = maps[thread + (l.lanes - 1 - w.lane) * l.width].term;
        __syncthreads();
        for (int i = 0; o.y && i < GR_LINE_BATCH && start + i < w.end; i++) {
            total = steps[i].of(total);
            gr_store(o.y, o.dtype, offset_of(o, l, w, start + i), (Stored)total);
        }
    }
    if (!o.y && w.live && w.lane == 0) sums[w.line * l.pieces + w.piece] = carried;
}

gr_lines lines_of(const gr_launch *k) {
    const int64_t *shape = k->in[0]->shape;
    return gr_share_lines(shape[0], shape[1], shape[2], !k->in[1]);
}

gr_kernel_needs prepare(const gr_launch *k) {
    gr_lines l = lines_of(k);
    return {l.pieces > 1 ? (size_t)(l.outer * l.inner * l.pieces) * sizeof(double) : 0, nullptr};
}

template <class T, class Stored> void run(const gr_launch *k) {
    gr_lines l = lines_of(k);
    operands o = {k->in[0]->data, k->in[1] ? k->in[1]->data : nullptr, nullptr, k->dtype,
                  ((const gr_scan_attrs *)k->attrs)->reverse};
    auto kernel = scan<T, Stored>;
    if (l.pieces > 1) GR_LAUNCH(kernel, l.blocks, l.threads, 0, k, o, l, (T *)k->workspace);
    o.y = k->out[0]->data;
    GR_LAUNCH(kernel, l.blocks, l.threads, 0, k, o, l, (T *)k->workspace);
}

void scan_middle(const gr_launch *k) {
    if (k->dtype == GR_INT64) run<uint64_t, int64_t>(k);
    else run<double, double>(k);
}

} // namespace

GR_CUDA_KERNEL(scan_middle, GR_WIDE_FLOATS | GR_ONLY(GR_INT64), scan_middle, prepare);
