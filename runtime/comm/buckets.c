/* Laying gradients out in buckets, and sending each when it is full. */
#include "runtime/comm/buckets.h"

#include <stdlib.h>

#include "runtime/autograd/backward.h"
#include "runtime/comm/collectives.h"
#include "runtime/comm/world.h"
#include "runtime/dispatch/node.h"
#include "runtime/ops/ops.h"

/* A bucket closes once it holds this much. The first is small, so that sending starts early. */
enum { FIRST_BYTES = 1 << 20, LATER_BYTES = 16 << 20, ALIGNMENT = 16 /* elements */ };

typedef struct slot {
    gr_tensor *parameter;
    gr_node *leaf;
    int bucket;
    int64_t offset;
    bool filled;
} slot;

typedef struct bucket {
    gr_tensor *data;
    int slots, filled;
} bucket;

struct gr_buckets {
    slot *slots; /* in the buckets' order */
    bucket *buckets;
    int n_slots, n_buckets;
    int sent, next;     /* how many buckets; and the slot after the last one filled */
    gr_tensor *present; /* on the host: for each slot, on how many ranks it had a gradient */
};

static gr_dtype dtype_for(const slot *s) { return gr_compute_dtype(s->parameter->dtype); }

static void lay_out(gr_buckets *b) {
    int64_t used = 0;
    for (slot *s = b->slots, *end = s + b->n_slots; s < end && !gr_failed(); s++) {
        gr_dtype dtype = dtype_for(s);
        gr_device device = s->parameter->device;
        s->bucket = b->n_buckets;
        s->offset = used;
        used += gr_round_up(gr_numel(s->parameter), ALIGNMENT);
        b->buckets[s->bucket].slots++;
        bool is_full = used * gr_dtype_size(dtype) >= (s->bucket ? LATER_BYTES : FIRST_BYTES);
        if (!is_full && s + 1 < end && dtype_for(s + 1) == dtype &&
            s[1].parameter->device == device)
            continue;
        b->buckets[b->n_buckets++].data = gr_retain(gr_full(GR_INTS(used), 0, dtype, device));
        used = 0;
    }
}

gr_buckets *gr_buckets_new(gr_tensors parameters) {
    size_t count = (size_t)parameters.count;
    gr_buckets *b =
        gr_failed() ? NULL : calloc(1, sizeof *b + count * (sizeof(slot) + sizeof(bucket)));
    if (!b) return gr_fail_memory(count * sizeof(slot)), NULL;
    b->slots = (slot *)(b + 1);
    b->buckets = (bucket *)(b->slots + count);
    for (int i = parameters.count - 1; i >= 0; i--) {
        gr_tensor *x = parameters.at[i];
        if (GR_REQUIRE(x->requires_grad && gr_is_leaf(x), "only a leaf's gradient can be summed"))
            b->slots[b->n_slots++] = (slot){gr_retain(x), gr_node_retain(x->node)};
    }
    b->present = gr_retain(gr_empty(GR_INTS(b->n_slots), GR_FLOAT32, GR_CPU));
    lay_out(b);
    if (!gr_failed()) return b;
    gr_buckets_free(b);
    return NULL;
}

void gr_buckets_free(gr_buckets *b) {
    if (!b) return;
    gr_watch_leaves(NULL, b);
    if (gr_world_busy()) return; /* after a failure, a sum may yet arrive in this memory */
    for (int i = 0; i < b->n_buckets; i++) gr_release(b->buckets[i].data);
    for (int i = 0; i < b->n_slots; i++) {
        gr_release(b->slots[i].parameter);
        gr_node_release(b->slots[i].leaf);
    }
    gr_release(b->present);
    free(b);
}

static gr_tensor *place_of(const gr_buckets *b, const slot *s) {
    gr_tensor *part = gr_narrow(b->buckets[s->bucket].data, 0, s->offset, gr_numel(s->parameter));
    return gr_reshape(part, gr_shape(s->parameter));
}

/* Returns whether the parameter had a gradient. It has none afterwards. */
static bool fill(gr_buckets *b, slot *s) {
    size_t mark = gr_pool_begin();
    gr_tensor *grad = gr_grad(s->parameter);
    gr_write(place_of(b, s), grad ? gr_detach(grad) : gr_number(0));
    gr_zero_grad(s->parameter);
    s->filled = true;
    b->buckets[s->bucket].filled++;
    while (b->sent < b->n_buckets && b->buckets[b->sent].filled == b->buckets[b->sent].slots)
        gr_start_sum(b->buckets[b->sent++].data);
    gr_pool_end(mark);
    return grad != NULL;
}

/* MPI moves data only while it is called, so each gradient is also a time to call it. */
static void on_final_gradient(void *context, const gr_node *leaf) {
    gr_buckets *b = context;
    for (int tried = 0; tried < b->n_slots && leaf->grad; tried++) {
        slot *s = &b->slots[b->next++ % b->n_slots];
        b->next %= b->n_slots;
        if (s->leaf != leaf || s->filled) continue;
        if (b->sent) gr_poll_sums();
        fill(b, s);
    }
}

void gr_buckets_watch(gr_buckets *b) { gr_watch_leaves(on_final_gradient, b); }

void gr_buckets_flush(gr_buckets *b) {
    gr_watch_leaves(NULL, b);
    gr_write(b->present, gr_number(1));
    for (int i = 0; i < b->n_slots; i++)
        if (!b->slots[i].filled && !fill(b, &b->slots[i]))
            gr_write(gr_select(b->present, 0, i), gr_number(0));
    gr_start_sum(b->present);
    for (int i = 0; i < b->n_slots; i++) b->slots[i].filled = false;
    for (int i = 0; i < b->n_buckets; i++) b->buckets[i].filled = 0;
    b->sent = b->next = 0;
}

void gr_buckets_finish(gr_buckets *b) {
    gr_world_wait();
    const float *present = b->present->data;
    for (int i = 0; i < b->n_slots && !gr_failed(); i++) {
        const slot *s = &b->slots[i];
        gr_zero_grad(s->parameter);
        if (present[i] == 0) continue;
        gr_tensor *grad = gr_detach(gr_cast(place_of(b, s), s->parameter->dtype));
        if (!gr_failed()) s->leaf->grad = gr_retain(grad);
    }
}
