/* Getting rid of the casts of mixed precision on a GPU, where each is a launch and a pass over
 * memory.
 *
 * Most kernels there convert as they load and store, so a cast beside one can go. The casts that
 * remain are mostly of weights and of their gradients, and those are gathered into two launches. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/gpu.h"
#include "runtime/ops/ops.h"
#include "runtime/plan/plan.h"

enum { FROM, TO };

static gr_buffer *buffer_of(const gr_plan *p, const gr_operand *operand) {
    return &p->buffers.at[operand->buffer];
}

/* Whether step i makes a whole new buffer, by casting between float32 and a half in the same
 * layout. */
static bool is_cast(const gr_plan *p, int i) {
    const gr_step *step = &p->steps.at[i];
    if (!step->op || !gr_is_gpu(step->device) || strcmp(step->op->name, "copy") != 0) return false;
    const gr_operand *from = &step->operands[FROM], *to = &step->operands[TO];
    gr_view relabelled = from->view;
    relabelled.dtype = to->view.dtype;
    unsigned dtypes = GR_ONLY(from->view.dtype) | GR_ONLY(to->view.dtype);
    return from->buffer >= 0 && (dtypes & ~GR_HALVES) == GR_ONLY(GR_FLOAT32) &&
           dtypes & GR_HALVES && gr_same_layout(&relabelled, &to->view) &&
           gr_covers_buffer(p, to) && buffer_of(p, to)->kind <= GR_OUTPUT &&
           buffer_of(p, to)->first == i;
}

/* ---- Absorbing ---- */

/* How the steps use one buffer, and what is to stand in for it. */
typedef struct usage {
    int reads, writes, last_write;
    int fixed_reads, fixed_writes; /* by kernels that need its dtype as it is */
    gr_operand substitute;         /* the start of that, if `is_replaced` */
    bool is_replaced;
} usage;

static bool converts(const gr_step *step, int j) {
    int n_in = step->launch.n_in;
    return step->launch.dtype == GR_FLOAT32 &&
           step->launch.kernel->converts & (j < n_in ? GR_IN(j) : GR_OUT(j - n_in));
}

static usage *survey(const gr_plan *p) {
    usage *all = gr_scratch((size_t)p->buffers.count, sizeof *all);
    for (int i = 0; all && i < p->steps.count; i++) {
        const gr_step *step = &p->steps.at[i];
        for (int j = 0; j < gr_operand_count(step); j++) {
            if (step->operands[j].buffer < 0) continue;
            usage *u = &all[step->operands[j].buffer];
            if (j < step->launch.n_in) u->reads++, u->fixed_reads += !converts(step, j);
            else u->writes++, u->fixed_writes += !converts(step, j), u->last_write = i;
        }
    }
    return all;
}

/* The float32 side of cast i, if the kernels that use it can use the other side instead; or -1. */
static int needless_side(const gr_plan *p, int i, const usage *all) {
    const gr_operand *operands = p->steps.at[i].operands;
    const usage *from = &all[operands[FROM].buffer], *to = &all[operands[TO].buffer];
    int side = operands[FROM].view.dtype == GR_FLOAT32 ? FROM : TO;
    if (buffer_of(p, &operands[side])->kind != GR_TEMPORARY) return -1;
    if (side == TO)
        return to->writes == 1 && to->fixed_reads == 0 &&
                       (from->writes == 0 || from->last_write < i)
                   ? TO
                   : -1;
    bool is_private = from->reads == 1 && from->writes == 1 && gr_covers_buffer(p, &operands[FROM]);
    return is_private && from->fixed_writes == 0 ? FROM : -1;
}

static void drop_needless_casts(gr_plan *p) {
    usage *all = survey(p);
    for (int i = 0; all && i < p->steps.count; i++) {
        int side = is_cast(p, i) ? needless_side(p, i, all) : -1;
        if (side < 0) continue;
        gr_step *step = &p->steps.at[i];
        all[step->operands[side].buffer].is_replaced = true;
        all[step->operands[side].buffer].substitute = step->operands[1 - side];
        gr_drop_step(step);
    }
    for (int i = 0; all && i < p->steps.count; i++) {
        for (int j = 0; j < gr_operand_count(&p->steps.at[i]); j++) {
            gr_operand *operand = &p->steps.at[i].operands[j];
            if (operand->buffer < 0 || !all[operand->buffer].is_replaced) continue;
            const gr_operand *half = &all[operand->buffer].substitute;
            operand->buffer = half->buffer;
            operand->offset = half->offset + operand->offset / 2;
            operand->view.dtype = half->view.dtype;
        }
    }
    gr_compact_steps(p);
}

/* Where a result is needed in float32 as well, a kernel named "<op>_and_cast" writes both. */
static void write_both(const gr_plan *p, gr_step *maker, gr_step *cast) {
    const gr_operand *from = &cast->operands[FROM], *made = &maker->operands[maker->launch.n_in];
    if (made->buffer != from->buffer || !gr_covers_buffer(p, made) || !gr_covers_buffer(p, from))
        return;
    char name[128];
    snprintf(name, sizeof name, "%s_and_cast", maker->launch.kernel->op);
    const gr_kernel *kernel = gr_backend_of(maker->device)->find(name, maker->launch.dtype);
    int count = gr_operand_count(maker);
    gr_operand *longer =
        kernel ? realloc(maker->operands, (size_t)(count + 1) * sizeof *longer) : NULL;
    if (!longer) return;
    longer[count] = cast->operands[TO];
    maker->operands = longer;
    maker->launch.n_out++;
    maker->launch.kernel = kernel;
    gr_note_fusion(maker, cast->op->name);
    gr_drop_step(cast);
}

void gr_absorb_casts(gr_plan *p) {
    drop_needless_casts(p);
    const usage *all = survey(p);
    for (int i = 0; all && i < p->steps.count; i++) {
        gr_step *cast = &p->steps.at[i];
        if (!is_cast(p, i) || cast->operands[FROM].view.dtype != GR_FLOAT32) continue;
        const usage *from = &all[cast->operands[FROM].buffer];
        if (from->writes == 1 && from->last_write < i && p->steps.at[from->last_write].op)
            write_both(p, &p->steps.at[from->last_write], cast);
    }
    gr_compact_steps(p);
}

/* ---- Batching ---- */

static const gr_op batch_op = {.name = "cast_each"};

typedef struct batch {
    int *steps, count;
} batch;

/* Joins the casts into one step, at the place of one of them. Its inputs are their sources. */
static void join(gr_plan *p, batch *b, int place) {
    int count = b->count;
    b->count = 0;
    gr_operand *operands = count > 1 ? calloc(2 * (size_t)count, sizeof *operands) : NULL;
    if (!operands) return;
    gr_step joined = p->steps.at[place];
    for (int i = 0; i < count; i++) {
        gr_step *step = &p->steps.at[b->steps[i]];
        operands[i] = step->operands[FROM];
        operands[count + i] = step->operands[TO];
        gr_drop_step(step);
    }
    joined.op = &batch_op;
    joined.operands = operands;
    joined.launch =
        (gr_launch){gr_backend_of(joined.device)->find(batch_op.name, GR_FLOAT32), .n_in = count,
                    .n_out = count, .dtype = GR_FLOAT32, .threads = joined.launch.threads};
    p->steps.at[place] = joined;
}

static bool fits(const gr_plan *p, const batch *b, int i) {
    return is_cast(p, i) &&
           (b->count == 0 || p->steps.at[b->steps[0]].device == p->steps.at[i].device);
}

/* A weight that the plan has not yet written can be cast as early as the first one is. */
static void hoist_weights(gr_plan *p, batch *b, bool *is_written) {
    for (int i = 0; i < p->steps.count; i++) {
        const gr_step *step = &p->steps.at[i];
        if (fits(p, b, i) && buffer_of(p, &step->operands[FROM])->kind == GR_CAPTURED &&
            !is_written[step->operands[FROM].buffer])
            b->steps[b->count++] = i;
        for (int j = step->launch.n_in; j < gr_operand_count(step); j++)
            is_written[step->operands[j].buffer] = true;
    }
    if (b->count > 0) join(p, b, b->steps[0]);
}

static void join_at_last(gr_plan *p, batch *b, bool *is_awaited) {
    for (int i = 0; i < b->count; i++)
        is_awaited[p->steps.at[b->steps[i]].operands[TO].buffer] = false;
    if (b->count > 0) join(p, b, b->steps[b->count - 1]);
}

/* A gradient's cast can wait for the others, until a step uses one of their results. */
static void delay_gradients(gr_plan *p, batch *b, bool *is_awaited) {
    for (int i = 0; i < p->steps.count; i++) {
        const gr_step *step = &p->steps.at[i];
        for (int j = 0; j < gr_operand_count(step); j++)
            if (step->operands[j].buffer >= 0 && is_awaited[step->operands[j].buffer])
                join_at_last(p, b, is_awaited);
        if (!fits(p, b, i)) continue;
        const gr_buffer *from = buffer_of(p, &step->operands[FROM]);
        if (from->kind != GR_TEMPORARY || from->last != i ||
            buffer_of(p, &step->operands[TO])->kind != GR_OUTPUT)
            continue;
        b->steps[b->count++] = i;
        is_awaited[step->operands[TO].buffer] = true;
    }
    join_at_last(p, b, is_awaited);
}

void gr_batch_casts(gr_plan *p) {
    batch b = {gr_scratch((size_t)p->steps.count, sizeof(int))};
    bool *flags = gr_scratch(2 * (size_t)p->buffers.count, sizeof(bool));
    if (gr_failed()) return;
    hoist_weights(p, &b, flags);
    delay_gradients(p, &b, flags + p->buffers.count);
    gr_compact_steps(p);
}
