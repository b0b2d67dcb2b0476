/* The recurrences of kernels/common/ctc.h. A block takes a sample, and its threads the states. */
#include "kernels/common/ctc.h"
#include "kernels/cuda/launch.cuh"

namespace {

__global__ void forward(gr_trellis z) {
    for (int64_t t = 0; t < z.time; t++) {
        for (int64_t s = threadIdx.x; s < z.states; s += blockDim.x)
            gr_ctc_forward_at(&z, t, blockIdx.x, s);
        __syncthreads();
    }
}

__global__ void flow(gr_trellis z, bool backwards) {
    for (int64_t done = 0; done < z.time; done++) {
        for (int64_t s = threadIdx.x; s < z.states; s += blockDim.x)
            gr_ctc_flow_at(&z, backwards, done, blockIdx.x, s);
        __syncthreads();
    }
}

template <class Kernel, class... Options>
void run(const gr_launch *k, Kernel kernel, Options... options) {
    gr_trellis z = gr_trellis_of(k);
    GR_LAUNCH(kernel, (unsigned)z.samples, (unsigned)gr_min(z.states, GR_BLOCK), 0, k, z,
              options...);
}

void ctc_forward(const gr_launch *k) { run(k, forward); }
void ctc_flow(const gr_launch *k) { run(k, flow, ((const gr_flow_attrs *)k->attrs)->backwards); }

} // namespace

GR_CUDA_KERNEL(ctc_forward, GR_ONLY(GR_FLOAT64), ctc_forward);
GR_CUDA_KERNEL(ctc_flow, GR_ONLY(GR_FLOAT64), ctc_flow);
