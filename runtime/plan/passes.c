/* Pruning, fusing into a kernel the elementwise step that follows it, and planning prefetches. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/ops/ops.h"
#include "runtime/plan/plan.h"

static bool is_op(const gr_step *step, const char *name) {
    return step->op && strcmp(step->op->name, name) == 0;
}

/* A step stays if anything needs what it writes, or if it could raise, as it would eagerly. */
void gr_prune(gr_plan *p) {
    bool *needed = gr_scratch((size_t)p->buffers.count, sizeof(bool));
    for (int i = p->steps.count - 1; i >= 0 && needed; i--) {
        gr_step *step = &p->steps.at[i];
        bool stays = !step->op->elementwise && !step->op->never_faults;
        for (int j = step->launch.n_in; j < gr_operand_count(step); j++) {
            int buffer = step->operands[j].buffer;
            stays |= needed[buffer] || p->buffers.at[buffer].kind != GR_TEMPORARY;
        }
        for (int j = 0; j < step->launch.n_in && stays; j++)
            if (step->operands[j].buffer >= 0) needed[step->operands[j].buffer] = true;
        if (stays) continue;
        gr_drop_step(step);
        p->pruned++;
    }
    gr_compact_steps(p);
}

/* Whether a step from `first` up to `end` writes the buffer. */
static bool written_between(const gr_plan *p, int buffer, int first, int end) {
    for (const gr_step *step = p->steps.at + first; step < p->steps.at + end; step++)
        for (int j = step->launch.n_in; j < gr_operand_count(step); j++)
            if (step->operands[j].buffer == buffer) return true;
    return false;
}

/* The first step soon after step i to use the buffer, or -1. */
static int next_use(const gr_plan *p, int buffer, int i) {
    enum { FARTHEST = 64 };
    for (int next = i + 1; next < p->steps.count && next <= i + FARTHEST; next++)
        for (int j = 0; j < gr_operand_count(&p->steps.at[next]); j++)
            if (p->steps.at[next].operands[j].buffer == buffer) return next;
    return -1;
}

/* The elementwise step that consumes the first output of step i, in place or into a new buffer of
 * the same layout, and could run right after it. Sets `which` to the place of that input. */
static gr_step *follower(gr_plan *p, int i, int *which) {
    const gr_operand *made = &p->steps.at[i].operands[p->steps.at[i].launch.n_in];
    const gr_buffer *middle = &p->buffers.at[made->buffer];
    int next = middle->kind == GR_TEMPORARY && gr_covers_buffer(p, made)
                   ? next_use(p, made->buffer, i)
                   : -1;
    gr_step *step = next < 0 ? NULL : &p->steps.at[next];
    if (!step || !step->op->elementwise ||
        step->launch.dtype != gr_compute_dtype(made->view.dtype) || step->launch.n_in > 2)
        return NULL;
    *which = step->launch.n_in == 2 && step->operands[0].buffer != made->buffer;
    const gr_operand *in = &step->operands[*which], *out = &step->operands[step->launch.n_in];
    const gr_buffer *result = &p->buffers.at[out->buffer];
    bool fresh = result->kind <= GR_OUTPUT && result->first == next && middle->last == next;
    bool ready =
        step->launch.n_in == 1 || !written_between(p, step->operands[1 - *which].buffer, i, next);
    bool whole = in->buffer == made->buffer && gr_covers_buffer(p, in) && gr_covers_buffer(p, out);
    return (fresh || result == middle) && ready && whole && gr_same_layout(&in->view, &out->view)
               ? step
               : NULL;
}

static void absorb(gr_step *step, gr_step *follower) {
    step->operands[step->launch.n_in].buffer = follower->operands[follower->launch.n_in].buffer;
    gr_note_fusion(step, follower->op->name);
    gr_drop_step(follower);
}

/* x:matmul(w) + b, where b is one dense row. Only the tuned kernel rounds as two steps would. */
static bool take_bias(gr_step *step, gr_step *add, int which) {
    if (!is_op(step, "product") || step->fused || !step->launch.kernel->tuned ||
        step->operands[2].buffer != GR_ABSENT || !is_op(add, "add"))
        return false;
    const gr_view *product = &step->operands[3].view, *sum = &add->operands[2].view;
    gr_operand bias = add->operands[1 - which];
    int64_t columns = product->shape[product->rank - 1];
    if (bias.buffer < 0 || bias.view.dtype != product->dtype || bias.view.rank != 1 ||
        bias.view.shape[0] != columns || bias.view.stride[0] != 1 ||
        sum->shape[sum->rank - 1] != columns || sum->stride[sum->rank - 1] != 1)
        return false;
    step->operands[2] = bias;
    return true;
}

/* A back end offers an epilogue as a kernel named after both ops: "convolve_then_relu". It takes
 * the workspace of the plain kernel, and the follower's other inputs after its own. */
static bool take_epilogue(gr_plan *p, gr_step *step, const gr_step *follower, int which) {
    char name[128];
    snprintf(name, sizeof name, "%s_then_%s", step->launch.kernel->op, follower->op->name);
    int n_in = step->launch.n_in, count = gr_operand_count(step);
    const gr_backend *backend = gr_backend_of(p->buffers.at[step->operands[n_in].buffer].device);
    const gr_kernel *kernel = backend->find(name, step->launch.dtype);
    if (!kernel || (which == 1 && !is_op(follower, "add"))) return false;
    if (follower->launch.n_in == 2) {
        const gr_operand *other = &follower->operands[1 - which];
        if (other->buffer < 0 || !gr_same_layout(&other->view, &follower->operands[which].view))
            return false;
        gr_operand *longer = realloc(step->operands, (size_t)(count + 1) * sizeof *longer);
        if (!longer) return false;
        memmove(longer + n_in + 1, longer + n_in, (size_t)step->launch.n_out * sizeof *longer);
        longer[n_in] = *other;
        /* It is as dense as the kernel's output, and so can take that shape. */
        longer[n_in].view = longer[n_in + 1].view;
        step->operands = longer;
        step->launch.n_in++;
    }
    step->launch.kernel = kernel;
    return true;
}

void gr_fuse_epilogues(gr_plan *p) {
    for (int i = 0; i < p->steps.count; i++) {
        gr_step *step = &p->steps.at[i], *after;
        int which;
        while (step->op && (after = follower(p, i, &which)) &&
               (take_bias(step, after, which) || take_epilogue(p, step, after, which)))
            absorb(step, after);
    }
    gr_compact_steps(p);
}

/* ---- Prefetching ---- */

static int64_t bytes_of(const gr_view *x) { return gr_count(x) * gr_dtype_size(x->dtype); }

/* The matrix of a matmul with so few rows that memory sets its speed, as in decoding; or NULL. */
static const gr_view *streamed_weights(const gr_plan *p, const gr_step *step) {
    enum { SMALLEST = 32 << 10, LEAST_RATIO = 16 };
    if (!step->op->arithmetic || step->device != GR_CPU || step->launch.n_in < 2) return NULL;
    const gr_operand *weights = &step->operands[1];
    int64_t others = bytes_of(step->launch.in[0]) + bytes_of(step->launch.out[0]);
    bool is_fixed = weights->buffer >= 0 && p->buffers.at[weights->buffer].kind == GR_CAPTURED &&
                    !p->buffers.at[weights->buffer].written;
    return is_fixed && bytes_of(&weights->view) >= gr_max(SMALLEST, LEAST_RATIO * others)
               ? &weights->view
               : NULL;
}

/* While one thread runs the small steps between two such matmuls, the others can keep the memory
 * busy. The last leads round to the first, for the next call. */
void gr_link_weights(gr_plan *p) {
    gr_step *last = NULL;
    const gr_view *first = NULL;
    for (int i = 0; i < p->steps.count; i++) {
        const gr_view *weights = streamed_weights(p, &p->steps.at[i]);
        if (!weights) continue;
        if (last) last->next_weights = weights;
        else first = weights;
        last = &p->steps.at[i];
        last->next_weights = first;
    }
}
