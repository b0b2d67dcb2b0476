/* Replaying a plan on a GPU: as one CUDA graph, or else launch by launch.
 *
 * A graph's addresses are frozen. The first replay notes where the buffers outside the arena lie,
 * and the second captures. A buffer that stays put, as parameters and most gradients do, is used
 * where it is. One that has ever moved, as batches and results do, gets a fixed staging buffer that
 * each call copies through; if there was a graph by then, it is captured again. */
#include "runtime/core/gpu.h"
#include "runtime/core/layout.h"
#include "runtime/dispatch/launch.h"
#include "runtime/plan/plan.h"

enum { ALIGNMENT = 256 }; /* a staging buffer keeps the offsets of its operands, modulo this */

void gr_synchronize_all(const gr_plan *p) {
    for (gr_device device = GR_CUDA; device <= GR_LAST_CUDA; device++)
        if (p->arenas[device]) gr_synchronize(device);
}

/* An argument may be a small part of a large storage, so only what launches touch is copied. */
static void measure_spans(gr_plan *p) {
    for (int i = 0; i < p->moving.count; i++) {
        const gr_operand *operand = p->moving.at[i];
        int64_t bytes = gr_extent(&operand->view) * gr_dtype_size(operand->view.dtype);
        if (bytes == 0) continue;
        gr_buffer *b = &p->buffers.at[operand->buffer];
        size_t start = (size_t)operand->offset, end = start + (size_t)bytes;
        if (b->end == 0 || start < b->start) b->start = start;
        if (end > b->end) b->end = end;
    }
}

/* Where the graph finds byte `start` of a buffer. */
static char *in_graph(const gr_buffer *b) {
    return b->fixed ? (char *)b->fixed->data + b->start % ALIGNMENT : b->data + b->start;
}

static void follow_moves(gr_plan *p) {
    for (int i = 0; i < p->outer.count && !gr_failed(); i++) {
        gr_buffer *b = &p->buffers.at[p->outer.at[i]];
        if (b->fixed || b->end == 0) continue;
        if (p->replayed && b->data != b->seen_at) {
            gr_free_graph(p);
            b->fixed = gr_storage_new(b->end - b->start + b->start % ALIGNMENT, p->device);
        }
        b->seen_at = b->data;
    }
}

static void copy_through(const gr_plan *p, bool inwards) {
    for (int i = 0; i < p->outer.count; i++) {
        const gr_buffer *b = &p->buffers.at[p->outer.at[i]];
        if (!b->fixed || (inwards ? b->kind == GR_OUTPUT : !b->written)) continue;
        char *real = b->data + b->start, *fixed = in_graph(b);
        gr_cuda_table()->copy(inwards ? fixed : real, inwards ? real : fixed, b->end - b->start);
    }
}

static void run_steps(void *context) {
    const gr_plan *p = context;
    for (int i = 0; i < p->steps.count; i++)
        p->steps.at[i].launch.kernel->run(&p->steps.at[i].launch);
}

/* Why a capture failed is dropped: if the launches are to blame, they will say so one by one. */
static void capture(gr_plan *p) {
    for (int i = 0; i < p->moving.count; i++) {
        gr_operand *operand = p->moving.at[i];
        const gr_buffer *b = &p->buffers.at[operand->buffer];
        operand->view.data = in_graph(b) + (operand->offset - (int64_t)b->start);
    }
    const gr_gpu *gpu = gr_gpu_enter(p->device);
    if (!gpu) return;
    for (int i = 0; i < p->steps.count; i++) {
        p->steps.at[i].launch.stream = gpu->stream;
        p->steps.at[i].launch.fault = gpu->fault;
    }
    p->graph = gr_cuda_table()->capture(run_steps, p);
    p->uncapturable = !p->graph;
    gr_cuda_table()->leave();
}

bool gr_launch_graph(gr_plan *p) {
    if (p->uncapturable) return false;
    if (!p->replayed) measure_spans(p);
    follow_moves(p);
    /* Fused kernels have not run yet, and may have things to set up that a capture forbids. */
    if (!p->replayed) {
        p->replayed = true;
        return false;
    }
    if (!p->graph && !gr_failed()) capture(p);
    if (p->uncapturable) return false;
    if (gr_failed() || !gr_gpu_enter(p->device)) return true;
    copy_through(p, true);
    gr_cuda_table()->launch_graph(p->graph);
    copy_through(p, false);
    gr_gpu_leave(p->device);
    return true;
}

void gr_free_graph(gr_plan *p) {
    if (!p->graph) return;
    const gr_cuda *cuda = gr_cuda_table();
    if (cuda->enter(p->device - GR_CUDA)) cuda->free_graph(p->graph);
    cuda->leave();
    p->graph = NULL;
}
