/* Memory planning: temporaries whose lifetimes do not overlap share bytes of one arena per device.
 * Then each launch's operands are pointed at their memory. */
#include <stdlib.h>
#include <string.h>

#include "runtime/core/pool.h"
#include "runtime/plan/plan.h"

enum { CPU_ALIGNMENT = 64, GPU_ALIGNMENT = 256 };

typedef struct gap {
    size_t start, end;
} gap;

/* The gaps are in order of address, and never touch. */
typedef struct arena {
    GR_VECTOR(gap) gaps;
    size_t size;
} arena;

static size_t aligned_size(const gr_buffer *b) {
    return (size_t)gr_round_up(gr_max((int64_t)b->bytes, 1),
                               b->device == GR_CPU ? CPU_ALIGNMENT : GPU_ALIGNMENT);
}

static void remove_gap(arena *a, int i) {
    memmove(a->gaps.at + i, a->gaps.at + i + 1, (size_t)(--a->gaps.count - i) * sizeof(gap));
}

/* The tightest gap; failing that, the end. */
static size_t reserve(arena *a, size_t bytes) {
    int best = -1, last = a->gaps.count - 1;
    for (int i = 0; i <= last; i++) {
        size_t size = a->gaps.at[i].end - a->gaps.at[i].start;
        if (size >= bytes && (best < 0 || size < a->gaps.at[best].end - a->gaps.at[best].start))
            best = i;
    }
    if (best < 0 && last >= 0 && a->gaps.at[last].end == a->size) {
        best = last;
        a->size = a->gaps.at[last].end = a->gaps.at[last].start + bytes;
    }
    if (best < 0) return (a->size += bytes) - bytes;
    size_t start = a->gaps.at[best].start;
    if ((a->gaps.at[best].start += bytes) == a->gaps.at[best].end) remove_gap(a, best);
    return start;
}

static void release(arena *a, gap freed) {
    int i = 0;
    while (i < a->gaps.count && a->gaps.at[i].end < freed.start) i++;
    for (; i < a->gaps.count && a->gaps.at[i].start <= freed.end; remove_gap(a, i)) {
        if (a->gaps.at[i].start < freed.start) freed.start = a->gaps.at[i].start;
        if (a->gaps.at[i].end > freed.end) freed.end = a->gaps.at[i].end;
    }
    if (!GR_APPEND(a->gaps)) return;
    memmove(a->gaps.at + i + 1, a->gaps.at + i, (size_t)(a->gaps.count - 1 - i) * sizeof(gap));
    a->gaps.at[i] = freed;
}

/* Whether step i is the last to read its input j, and reads that buffer in no other way. */
static bool uses_up(const gr_plan *p, int i, int j) {
    const gr_step *step = &p->steps.at[i];
    const gr_operand *in = &step->operands[j];
    if (!gr_covers_buffer(p, in)) return false;
    for (int k = 0; k < step->launch.n_in; k++)
        if (step->operands[k].buffer == in->buffer && !gr_same_elements(&step->operands[k], in))
            return false;
    const gr_buffer *b = &p->buffers.at[in->buffer];
    return b->kind == GR_TEMPORARY && b->first < i && b->last == i;
}

/* An elementwise step may write over an input that it uses up. */
static gr_buffer *donor(gr_plan *p, int i) {
    const gr_step *step = &p->steps.at[i];
    const gr_operand *out = &step->operands[step->launch.n_in];
    if (!step->op->elementwise || !gr_covers_buffer(p, out)) return NULL;
    for (int j = 0; j < step->launch.n_in; j++)
        if (uses_up(p, i, j) && gr_same_layout(&step->operands[j].view, &out->view))
            return &p->buffers.at[step->operands[j].buffer];
    return NULL;
}

/* The temporary that is a step's operand j, or after the last of those its workspace; or NULL. */
static gr_buffer *temporary(gr_plan *p, const gr_step *step, int j) {
    int buffer = j < gr_operand_count(step) ? step->operands[j].buffer : step->workspace;
    return buffer >= 0 && p->buffers.at[buffer].kind == GR_TEMPORARY ? &p->buffers.at[buffer]
                                                                     : NULL;
}

static void lay_out(gr_plan *p, arena *arenas) {
    for (int i = 0; i < p->steps.count; i++) {
        const gr_step *step = &p->steps.at[i];
        gr_buffer *giver = donor(p, i), *b;
        for (int j = 0; j <= gr_operand_count(step); j++) {
            if (!(b = temporary(p, step, j)) || b->first != i || b->live) continue;
            bool inherits = giver && j == step->launch.n_in;
            b->place = inherits ? giver->place : reserve(&arenas[b->device], aligned_size(b));
            b->live = true;
            if (inherits) giver->live = false;
            p->unshared += aligned_size(b);
        }
        for (int j = 0; j <= gr_operand_count(step); j++) {
            if (!(b = temporary(p, step, j)) || b->last != i || !b->live) continue;
            release(&arenas[b->device], (gap){b->place, b->place + aligned_size(b)});
            b->live = false;
        }
    }
}

static void bind_launch(gr_plan *p, gr_step *step) {
    const gr_view **views = calloc((size_t)gr_operand_count(step) + 1, sizeof(gr_view *));
    if (!views) {
        gr_fail_memory(sizeof(gr_view *));
        return;
    }
    step->launch.in = views;
    step->launch.out = views + step->launch.n_in;
    for (int j = 0; j < gr_operand_count(step); j++) {
        gr_operand *operand = &step->operands[j], **moving;
        views[j] = operand->buffer == GR_ABSENT ? NULL : &operand->view;
        if (operand->buffer == GR_A_NUMBER) operand->view.data = &operand->number;
        if (operand->buffer >= 0 && !temporary(p, step, j) && (moving = GR_APPEND(p->moving)))
            *moving = operand;
    }
}

/* Gives the launches the addresses of their temporaries. */
static void point_into_arenas(gr_plan *p) {
    for (int i = 0; i < p->buffers.count; i++) {
        gr_buffer *b = &p->buffers.at[i];
        if (b->used && b->kind == GR_TEMPORARY)
            b->data = (char *)p->arenas[b->device]->data + b->place;
    }
    for (int i = 0; i < p->steps.count; i++) {
        gr_step *step = &p->steps.at[i];
        step->launch.workspace = step->workspace >= 0 ? p->buffers.at[step->workspace].data : NULL;
        for (int j = 0; j < gr_operand_count(step); j++) {
            const gr_buffer *b = temporary(p, step, j);
            if (b) step->operands[j].view.data = b->data + step->operands[j].offset;
        }
    }
}

/* Each device that a step uses gets an arena, if only an empty one. */
static void make_arenas(gr_plan *p, const arena *arenas) {
    for (int i = 0, made = 0; i < p->buffers.count && !gr_failed(); i++) {
        gr_buffer *b = &p->buffers.at[i];
        if (b->used && !p->arenas[b->device]) {
            p->arena_bytes[b->device] = arenas[b->device].size;
            /* The eager call's blocks would otherwise stay cached beside what replaces them. */
            gr_release_cached(b->device, arenas[b->device].size);
            p->arenas[b->device] = gr_storage_new(arenas[b->device].size, b->device);
            p->device = made++ ? GR_NO_DEVICE : b->device;
        }
    }
}

void gr_assign_memory(gr_plan *p) {
    arena arenas[GR_DEVICE_COUNT] = {0};
    lay_out(p, arenas);
    make_arenas(p, arenas);
    for (int i = 0; i < GR_DEVICE_COUNT; i++) free(arenas[i].gaps.at);
    for (int i = 0; i < p->steps.count && !gr_failed(); i++) bind_launch(p, &p->steps.at[i]);
    if (!gr_failed()) point_into_arenas(p);
    for (int i = 0; i < p->buffers.count; i++) {
        int *outer = p->buffers.at[i].kind == GR_TEMPORARY ? NULL : GR_APPEND(p->outer);
        if (outer) *outer = i;
    }
}

/* ---- Sharing ---- */

/* A CUDA graph holds the old addresses, so the next replay captures another. */
static void move_to_arena(gr_plan *p, gr_storage *shared) {
    gr_storage *old = p->arenas[shared->device];
    if (!old || old == shared) return;
    size_t freed = old->refs == 1 ? old->bytes : 0;
    gr_free_graph(p);
    p->arenas[shared->device] = gr_storage_retain(shared);
    point_into_arenas(p);
    gr_storage_release(old);
    gr_release_cached(shared->device, freed); /* nothing else is likely to want that block */
}

/* The smallest of the plans' arenas that has so many bytes, or NULL if none uses the device. */
static gr_storage *smallest_arena(gr_plan *const *plans, int count, gr_device device,
                                  size_t bytes) {
    gr_storage *best = NULL;
    for (int i = 0; i < count; i++) {
        gr_storage *own = plans[i]->arenas[device];
        if (!own || own->bytes < bytes) continue;
        /* Of two alike, the one that more plans are in already. */
        if (!best || own->bytes < best->bytes ||
            (own->bytes == best->bytes && own->refs > best->refs))
            best = own;
    }
    return best;
}

void gr_share_arenas(gr_plan *const *plans, int count) {
    for (gr_device device = 0; device < GR_DEVICE_COUNT; device++) {
        size_t needed = 0;
        for (int i = 0; i < count; i++)
            if (plans[i]->arena_bytes[device] > needed) needed = plans[i]->arena_bytes[device];
        gr_storage *found = smallest_arena(plans, count, device, needed);
        if (!found) continue;
        /* It is too large once the plan that needed it has gone, but it will do. */
        gr_storage *shared = found->bytes > needed ? gr_storage_new(needed, device) : NULL;
        gr_clear_error();
        if (!shared) shared = gr_storage_retain(found);
        for (int i = 0; i < count; i++) move_to_arena(plans[i], shared);
        gr_storage_release(shared);
    }
}
