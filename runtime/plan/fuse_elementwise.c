/* Joining neighbouring elementwise steps of one shape into an `elementwise_chain`. */
#include <stdlib.h>
#include <string.h>

#include "kernels/attrs/fused_elementwise.h"
#include "runtime/core/gpu.h"
#include "runtime/ops/ops.h"
#include "runtime/plan/plan.h"

enum {
    SLAB = 4096, /* elements: a few slabs fit the first-level cache */
    LARGEST_SLAB = 65536,
    WORTHWHILE = 4 * SLAB /* smaller tensors stay in the cache anyway */
};

static const gr_op fused_op = {.name = "elementwise_chain"};

static const gr_operand *output_of(const gr_step *step) {
    return &step->operands[step->launch.n_in];
}

static bool is_copy(const gr_step *step) { return strcmp(step->op->name, "copy") == 0; }

/* On a GPU even the smallest step costs a launch. */
static bool suits_gpu(const gr_step *step) {
    for (int j = 0; j < gr_operand_count(step); j++)
        if (!gr_fits_32_bits(&step->operands[j].view)) return false;
    gr_dtype result = output_of(step)->view.dtype;
    return is_copy(step) ? GR_ONLY(result) & GR_NARROW_FLOATS
                         : step->launch.dtype == GR_FLOAT32 &&
                               GR_ONLY(result) & (GR_NARROW_FLOATS | GR_ONLY(GR_BOOL));
}

/* The copy kernel reads none of its attributes. */
static bool is_fusable(const gr_step *step) {
    return step->op->elementwise && !step->fused && step->launch.n_in < GR_FUSED_OPERANDS &&
           step->workspace < 0 && (step->op->attrs_size <= sizeof(gr_constants) || is_copy(step)) &&
           (gr_is_gpu(step->device) ? suits_gpu(step)
                                    : gr_count(&output_of(step)->view) >= WORTHWHILE);
}

/* Slab by slab equals step by step only if each written buffer is always seen the same way. */
static bool can_follow(const gr_step *earlier, const gr_step *later) {
    const gr_operand *first = output_of(earlier), *second = output_of(later);
    for (int j = 0; j < gr_operand_count(later); j++)
        if (later->operands[j].buffer == first->buffer &&
            !gr_same_elements(&later->operands[j], first))
            return false;
    for (int j = 0; j < gr_operand_count(earlier); j++)
        if (earlier->operands[j].buffer == second->buffer &&
            !gr_same_elements(&earlier->operands[j], second))
            return false;
    return earlier->device == later->device &&
           gr_same_shape(&(gr_tensor){.view = first->view}, &(gr_tensor){.view = second->view});
}

static int fusable_length(const gr_plan *p, int first) {
    int count = 0;
    for (; count < GR_MAX_FUSED_OPS && first + count < p->steps.count &&
           is_fusable(&p->steps.at[first + count]);
         count++)
        for (int i = 0; i <= count; i++)
            if (!can_follow(&p->steps.at[first + i], &p->steps.at[first + count])) return count;
    return count;
}

/* Gives an operand the axes of `model` in its memory order, without those of size 1. */
static void align(gr_view *view, const gr_view *model, gr_ints order) {
    gr_view aligned = {.dtype = view->dtype, .is_number = view->is_number};
    for (int i = 0; i < order.count && gr_count(view) > 1; i++) {
        int axis = (int)order.at[i] - (model->rank - view->rank);
        if (model->shape[order.at[i]] == 1) continue;
        aligned.shape[aligned.rank] = model->shape[order.at[i]];
        aligned.stride[aligned.rank++] =
            axis >= 0 && view->shape[axis] > 1 ? view->stride[axis] : 0;
    }
    *view = aligned;
}

/* Joins the first two axes for as long as every operand allows, so that slabs can be thin. */
static void join_outer_axes(gr_operand *operands, int count) {
    while (operands[count - 1].view.rank > 1) {
        for (int i = 0; i < count; i++) {
            const gr_view *view = &operands[i].view;
            if (view->rank > 0 && view->stride[0] != view->stride[1] * view->shape[1]) return;
        }
        for (int i = 0; i < count; i++) {
            gr_view *view = &operands[i].view;
            if (view->rank == 0) continue;
            view->shape[1] *= view->shape[0];
            view->rank--;
            for (int axis = 0; axis < view->rank; axis++) {
                view->shape[axis] = view->shape[axis + 1];
                view->stride[axis] = view->stride[axis + 1];
            }
        }
    }
}

/* A temporary that lives only within the fused ops needs just a slab. */
static void assign_slabs(const gr_plan *p, gr_fused_attrs *a, gr_operand *operands, int first) {
    int owners[GR_MAX_FUSED_OPS] = {0};
    for (int i = 0; i < a->count; i++) {
        gr_fused_op *op = &a->ops[i];
        for (int j = 0; j <= op->n_in; j++, operands++) {
            const gr_buffer *b = operands->buffer >= 0 ? &p->buffers.at[operands->buffer] : NULL;
            int slab = 0;
            while (slab < a->slabs && owners[slab] != operands->buffer) slab++;
            if (slab == a->slabs && j == op->n_in && b && b->kind == GR_TEMPORARY &&
                b->first == first + i && b->last < first + a->count &&
                gr_is_contiguous(&(gr_tensor){.view = operands->view}))
                owners[a->slabs++] = operands->buffer;
            op->slab[j] = slab < a->slabs ? slab : -1;
            if (slab < a->slabs) operands->buffer = GR_A_SLAB;
        }
    }
}

/* The launch's inputs are all the operands; its outputs repeat those that it writes to memory. */
static void fuse(gr_plan *p, int first, int length) {
    gr_step *steps = p->steps.at + first;
    gr_device device = steps->device;
    gr_step fusion = {&fused_op,     steps->caller,          steps->position,
                      steps->launch, .workspace = GR_ABSENT, .device = device};
    gr_fused_attrs *a = calloc(1, sizeof *a);
    fusion.launch.attrs = a;
    fusion.launch.kernel = gr_backend_of(device)->find(fused_op.name, steps->launch.dtype);
    fusion.operands = calloc((size_t)length * (GR_FUSED_OPERANDS + 1), sizeof(gr_operand));
    if (!a || !fusion.operands || !fusion.launch.kernel) return gr_drop_step(&fusion);

    const gr_view *model = &output_of(steps)->view;
    gr_ints order = gr_order_of(&(gr_tensor){.view = *model});
    int count = 0;
    for (; a->count < length; a->count++) {
        const gr_step *step = &steps[a->count];
        a->ops[a->count] =
            (gr_fused_op){step->launch.kernel, step->launch.dtype, .n_in = step->launch.n_in};
        if (!is_copy(step))
            memcpy(&a->ops[a->count].constants, step->launch.attrs, step->op->attrs_size);
        for (int j = 0; j < gr_operand_count(step); j++) {
            fusion.operands[count] = step->operands[j];
            align(&fusion.operands[count++].view, model, order);
        }
    }
    join_outer_axes(fusion.operands, count);
    const gr_view *last = &fusion.operands[count - 1].view;
    int64_t row = gr_product_of(last->shape + 1, last->rank - 1);
    if (gr_is_gpu(device) ? last->rank > GR_FUSED_AXES : row > LARGEST_SLAB)
        return gr_drop_step(&fusion);
    a->rows = gr_max(1, SLAB / row);
    if (!gr_is_gpu(device))
        a->slab_bytes = (size_t)gr_round_up(a->rows * row * gr_dtype_size(GR_FLOAT64), 64);
    assign_slabs(p, a, fusion.operands, first);

    fusion.launch.n_in = count;
    fusion.launch.n_out = 0;
    for (int i = 0, at = 0; i < length; at += a->ops[i++].n_in + 1) {
        const gr_operand *out = &fusion.operands[at + a->ops[i].n_in];
        if (out->buffer >= 0) fusion.operands[count + fusion.launch.n_out++] = *out;
    }
    size_t workspace = (size_t)fusion.launch.threads * (size_t)a->slabs * a->slab_bytes;
    fusion.workspace = gr_add_buffer(p, (gr_buffer){.bytes = workspace, .device = device});
    for (int i = 1; i < length; i++) gr_note_fusion(steps, steps[i].op->name);
    fusion.fused = steps->fused;
    steps->fused = NULL;
    for (int i = 0; i < length; i++) gr_drop_step(&steps[i]);
    *steps = fusion;
}

static bool uses(const gr_step *step, int buffer, int from_operand) {
    for (int j = from_operand; buffer >= 0 && j < gr_operand_count(step); j++)
        if (step->operands[j].buffer == buffer) return true;
    return false;
}

/* Moves step i down to just before the first that uses its result, if the two can then be fused.
 * Backward leaves the terms of a sum among the matmuls that make them. Only a GPU's steps move,
 * since on the CPU a failed call must have run exactly those before its fault. */
static void sink(gr_plan *p, int i) {
    enum { FARTHEST = 16 };
    gr_step *steps = p->steps.at, moved = steps[i];
    if (!gr_is_gpu(moved.device) || !is_fusable(&moved)) return;
    for (int next = i + 1; next < p->steps.count && next <= i + FARTHEST; next++) {
        const gr_step *later = &steps[next];
        if (uses(later, output_of(&moved)->buffer, 0)) {
            if (!is_fusable(later) || !can_follow(&moved, later)) return;
            memmove(steps + i, steps + i + 1, (size_t)(next - 1 - i) * sizeof *steps);
            steps[next - 1] = moved;
            return;
        }
        for (int j = 0; j < moved.launch.n_in; j++)
            if (uses(later, moved.operands[j].buffer, later->launch.n_in)) return;
    }
}

void gr_fuse_elementwise(gr_plan *p) {
    for (int i = p->steps.count - 1; i >= 0; i--) sink(p, i);
    gr_compact_steps(p);
    for (int first = 0, length; first < p->steps.count; first += length ? length : 1) {
        length = fusable_length(p, first);
        if (length > 1) fuse(p, first, length);
    }
    gr_compact_steps(p);
}
