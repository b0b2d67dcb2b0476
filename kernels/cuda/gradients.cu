/* Kernels over all of a model's gradients, which are dense: checking, measuring and scaling them.
 */
#include "kernels/cuda/batch.cuh"
#include "kernels/cuda/packets.cuh"

namespace {

struct gradient {
    gr_floats values;
    int64_t size;
    int position;
};

auto gradients_in(const gr_view *const *views) {
    return [=](int i) {
        return gradient{gr_floats_of(views[i]), views[i] ? gr_count(views[i]) : 0, i};
    };
}

/* A float64 that is too large for a float looks infinite in a packet, so a suspect is read again.
 */
struct checking {
    gr_fault *fault;

    using member = gradient;
    __device__ void operator()(const gradient &g, gr_chunk chunk) const {
        GR_CHUNK_LOOP(at, chunk) {
            gr_packet p = g.values.load(at, chunk.end - at);
            bool is_finite = true;
            GR_EACH_IN_PACKET(i) is_finite &= isfinite(p.at[i]);
            for (int64_t i = at; !is_finite && i < gr_min(at + GR_PACKET, chunk.end); i++) {
                double value = gr_load<double>(g.values.data, g.values.dtype, i);
                if (!isfinite(value)) gr_raise(fault, GR_BAD_GRADIENT, value, g.position, 0);
            }
        }
    }
};

/* Nothing reads its output. */
void finite_gradients(const gr_launch *k) {
    gr_launch_batch(k, checking{k->fault}, k->n_in, gradients_in(k->in));
}

/* ---- The 2-norm of them all, as a float64 ---- */

struct measuring {
    double *partial, *norm; /* a sum of squares for each chunk, and the result */
    unsigned *ticket, chunks;

    using member = gradient;
    template <class T> __device__ T squares_in(const gradient &g, gr_chunk chunk) const {
        T sum = 0;
        GR_CHUNK_LOOP(at, chunk) {
            gr_packet p = g.values.load(at, chunk.end - at);
            GR_EACH_IN_PACKET(i) sum += (T)p.at[i] * p.at[i];
        }
        return sum;
    }

    /* A thread uses float64 only if its squares may have left float32's range. */
    __device__ void operator()(const gradient &g, gr_chunk chunk) const {
        float quick = squares_in<float>(g, chunk);
        double sum =
            gr_block_sum(quick > 1e-25F && quick < 1e35F ? quick : squares_in<double>(g, chunk));
        if (threadIdx.x == 0) partial[chunk.number] = sum;
        if (!gr_is_last_block(ticket, chunks)) return;
        sum = 0;
        for (unsigned i = threadIdx.x; i < chunks; i += blockDim.x) sum += partial[i];
        sum = gr_block_sum(sum);
        if (threadIdx.x == 0) *norm = sqrt(sum);
    }
};

unsigned chunks_in(const gr_launch *k) {
    int64_t chunks = 0;
    for (int i = 0; i < k->n_in; i++) chunks += gr_ceil_div(gr_count(k->in[i]), GR_CHUNK);
    return (unsigned)chunks;
}

const char *refusal_of(const gr_view *const *gradients, int count) {
    for (int i = 0; i < count; i++)
        if (gradients[i]->dtype == GR_FLOAT64 || !gr_is_row_major(gradients[i]))
            return "a gradient is float64, or is not row-major";
    return nullptr;
}

gr_kernel_needs prepare_norm(const gr_launch *k) {
    bool is_euclidean = *(const double *)k->attrs == 2;
    return {chunks_in(k) * sizeof(double),
            is_euclidean ? refusal_of(k->in, k->n_in) : "it is not the 2-norm"};
}

void joint_norm(const gr_launch *k) {
    measuring work = {(double *)k->workspace, (double *)k->out[0]->data, gr_cuda_tickets(),
                      chunks_in(k)};
    gr_launch_batch(k, work, k->n_in, gradients_in(k->in));
}

/* ---- (two factors, then the gradients), in place ---- */

struct scaling {
    const float *first, *second;

    using member = gradient;
    __device__ void operator()(const gradient &g, gr_chunk chunk) const {
        float a = *first, b = *second;
        if (a == 1 && b == 1) return;
        GR_CHUNK_LOOP(at, chunk) {
            gr_packet p = g.values.load(at, chunk.end - at);
            GR_EACH_IN_PACKET(i) p.at[i] = p.at[i] * a * b;
            g.values.store(at, chunk.end - at, p);
        }
    }
};

gr_kernel_needs prepare_scaling(const gr_launch *k) { return {0, refusal_of(k->out, k->n_out)}; }

void scale_each(const gr_launch *k) {
    scaling work = {(const float *)k->in[0]->data, (const float *)k->in[1]->data};
    gr_launch_batch(k, work, k->n_out, gradients_in(k->out));
}

} // namespace

GR_CUDA_KERNEL(finite_gradients, GR_ONLY(GR_BOOL), finite_gradients);
GR_CUDA_KERNEL(joint_norm, GR_ONLY(GR_FLOAT64), joint_norm, prepare_norm);
GR_CUDA_KERNEL(scale_each, GR_ONLY(GR_FLOAT32), scale_each, prepare_scaling);
