/* Keeping a plan's lists, and the questions that passes ask of them. */
#include "runtime/plan/plan.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/core/layout.h"
#include "runtime/core/pool.h"
#include "runtime/dispatch/node.h"

int gr_add_buffer(gr_plan *p, gr_buffer buffer) {
    gr_buffer *added = GR_APPEND(p->buffers);
    if (!added) return GR_ABSENT;
    *added = buffer;
    gr_storage_retain(buffer.storage);
    return p->buffers.count - 1;
}

static void count_use(gr_plan *p, int buffer, int step, bool writes) {
    if (buffer < 0) return;
    gr_buffer *b = &p->buffers.at[buffer];
    if (!b->used) b->first = step;
    b->used = true;
    b->last = step;
    b->written |= writes;
}

static void count_uses(gr_plan *p) {
    for (int i = 0; i < p->buffers.count; i++)
        p->buffers.at[i].used = p->buffers.at[i].written = false;
    for (int i = 0; i < p->steps.count; i++) {
        const gr_step *step = &p->steps.at[i];
        for (int j = 0; j < gr_operand_count(step); j++)
            count_use(p, step->operands[j].buffer, i, j >= step->launch.n_in);
        count_use(p, step->workspace, i, true);
    }
}

gr_grad_kind gr_grad_kind_of(const gr_tensor *x) {
    return !x->requires_grad ? GR_NO_GRAD : gr_is_leaf(x) ? GR_LEAF : GR_RECORDED;
}

int gr_first_duplicate(gr_tensors list, int i) {
    int twin = gr_grad_kind_of(list.at[i]) == GR_LEAF ? 0 : i;
    while (list.at[twin]->node != list.at[i]->node) twin++;
    return twin;
}

bool gr_same_layout(const gr_view *a, const gr_view *b) {
    if (a->dtype != b->dtype || a->rank != b->rank) return false;
    for (int i = 0; i < a->rank; i++)
        if (a->shape[i] != b->shape[i] || (a->shape[i] > 1 && a->stride[i] != b->stride[i]))
            return false;
    return true;
}

bool gr_same_elements(const gr_operand *a, const gr_operand *b) {
    return a->buffer == b->buffer && a->offset == b->offset && gr_same_layout(&a->view, &b->view);
}

bool gr_covers_buffer(const gr_plan *p, const gr_operand *operand) {
    const gr_view *view = &operand->view;
    return operand->buffer >= 0 &&
           (size_t)(gr_count(view) * gr_dtype_size(view->dtype)) ==
               p->buffers.at[operand->buffer].bytes &&
           !gr_overlaps_itself(&(gr_tensor){.view = *view});
}

void gr_drop_step(gr_step *step) {
    free((void *)step->launch.attrs);
    free((void *)step->launch.in);
    free(step->operands);
    free(step->fused);
    *step = (gr_step){.workspace = GR_ABSENT};
}

void gr_compact_steps(gr_plan *p) {
    int kept = 0;
    for (int i = 0; i < p->steps.count; i++)
        if (p->steps.at[i].op) p->steps.at[kept++] = p->steps.at[i];
    p->steps.count = kept;
    count_uses(p);
}

void gr_note_fusion(gr_step *step, const char *name) {
    const char *before = step->fused ? step->fused : step->op->name;
    size_t size = strlen(before) + strlen(name) + sizeof " + ";
    char *longer = malloc(size);
    if (longer) stpcpy(stpcpy(stpcpy(longer, before), " + "), name);
    free(step->fused);
    step->fused = longer;
}

void gr_plan_free(gr_plan *p) {
    if (!p) return;
    for (int i = 0; i < p->steps.count; i++) gr_drop_step(&p->steps.at[i]);
    gr_free_graph(p);
    for (int i = 0; i < p->buffers.count; i++) {
        gr_storage_release(p->buffers.at[i].storage);
        gr_storage_release(p->buffers.at[i].fixed);
    }
    for (int i = 0; i < p->leaves.count; i++) gr_node_release(p->leaves.at[i].node);
    for (int i = 0; i < GR_DEVICE_COUNT; i++) gr_storage_release(p->arenas[i]);
    gr_node_release(p->dead_end);
    gr_release_captures(p);
    free(p->steps.at);
    free(p->buffers.at);
    free(p->arguments.at);
    free(p->results.at);
    free(p->leaves.at);
    free(p->moving.at);
    free(p->outer.at);
    free(p);
}
