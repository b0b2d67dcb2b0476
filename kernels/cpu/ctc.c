/* The recurrences of kernels/common/ctc.h, with the samples shared among threads. */
#include "kernels/common/ctc.h"

#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"

static void forward_part(void *launch, gr_part part) {
    gr_trellis z = gr_trellis_of(launch);
    gr_range samples = gr_share(z.samples, 1, part);
    for (int64_t t = 0; t < z.time; t++)
        for (int64_t sample = samples.begin; sample < samples.end; sample++)
            for (int64_t s = 0; s < z.states; s++) gr_ctc_forward_at(&z, t, sample, s);
}

static void flow_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    bool backwards = ((const gr_flow_attrs *)k->attrs)->backwards;
    gr_trellis z = gr_trellis_of(k);
    gr_range samples = gr_share(z.samples, 1, part);
    for (int64_t done = 0; done < z.time; done++)
        for (int64_t sample = samples.begin; sample < samples.end; sample++)
            for (int64_t s = 0; s < z.states; s++) gr_ctc_flow_at(&z, backwards, done, sample, s);
}

static void forward(const gr_launch *k) {
    gr_parallel(gr_parts(k, 64 * gr_count(k->out[0])), forward_part, (void *)k);
}
static void flow(const gr_launch *k) {
    gr_parallel(gr_parts(k, 8 * gr_count(k->out[0])), flow_part, (void *)k);
}

GR_CPU_KERNEL(ctc_forward, GR_ONLY(GR_FLOAT64), forward);
GR_CPU_KERNEL(ctc_flow, GR_ONLY(GR_FLOAT64), flow);
