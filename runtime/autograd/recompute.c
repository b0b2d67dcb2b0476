/* A region's code runs as usual, and its nodes join the graph as usual. But each value that a node
 * saves moves into the region's next slot, and the slots are emptied when the code ends. A rerun
 * saves the same values in the same order, which fills the slots again for the original nodes.
 *
 * The rerun must find everything as the first run did. So a region keeps the old contents of the
 * older tensors that it writes, such as the random generator and running statistics. They are put
 * back for the rerun, whose own writes are then undone. All of that is done by ordinary ops, so it
 * works on any device and in a plan. */
#include "runtime/autograd/recompute.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/dispatch/operands.h"

/* The place of one saved value. A slot holds a storage, or refers to a slot of a nested region, or
 * is empty. */
typedef struct slot {
    gr_storage *storage;
    uint64_t version;
    gr_region *inner;
    int inner_slot;
    uint64_t form; /* a hash of the op and the value's layout, which a rerun must repeat */
} slot;

/* A storage from before the region. */
typedef struct old_read {
    gr_storage *storage;
    uint64_t version;
    bool is_written;
} old_read;

typedef struct old_write {
    gr_tensor *target, *before;
    uint64_t version, rebinds;
} old_write;

typedef struct write_log {
    old_write *at;
    size_t count, capacity;
} write_log;

/* Hashes of the ops of one run that took numbers, and of those numbers. */
typedef struct numbers_seen {
    uint64_t ops, values;
} numbers_seen;

struct gr_region {
    gr_custom_attrs attrs;
    int64_t refs;
    gr_region *outer; /* while it is open: the one that was open before */
    gr_region *next_dead;
    bool is_open, is_rerun;
    uint64_t first_serial, last_serial; /* of the storages that the first run made */
    uint64_t run_serial;                /* the first of the latest run */
    slot *slots;
    size_t n_slots, slots_capacity, used;
    old_read *reads;
    size_t n_reads, reads_capacity;
    write_log writes, rerun_writes;
    numbers_seen first_numbers, numbers;
    int n_inputs;
    gr_tensor *inputs[];
};

/* The region that this one is nested in, or NULL. A rerun counts as outermost, even if it happens
 * while another region is open. */
static gr_region *enclosing(const gr_region *r) { return r->is_rerun ? NULL : r->outer; }

/* ---- Lifetime ---- */

static void release(gr_region *r);

static gr_region *retain(gr_region *r) {
    if (r) r->refs++;
    return r;
}

static void empty(gr_region *r) {
    for (size_t i = 0; !r->is_open && i < r->n_slots; i++) {
        gr_storage_release(r->slots[i].storage);
        release(r->slots[i].inner);
        r->slots[i] = (slot){.form = r->slots[i].form};
    }
}

static void clear_log(write_log *log) {
    for (size_t i = 0; i < log->count; i++) {
        gr_release(log->at[i].target);
        gr_release(log->at[i].before);
    }
    free(log->at);
    *log = (write_log){0};
}

static void destroy(gr_region *r) {
    gr_op_custom.on_free(&r->attrs);
    empty(r);
    for (size_t i = 0; i < r->n_reads; i++) gr_storage_release(r->reads[i].storage);
    for (int i = 0; i < r->n_inputs; i++) gr_release(r->inputs[i]);
    clear_log(&r->writes);
    free(r->slots);
    free(r->reads);
    free(r);
}

/* A region's inputs lead to the one before it, so dying regions queue up as nodes do. */
static void release(gr_region *r) {
    static _Thread_local gr_region *dying;
    static _Thread_local bool is_destroying;
    if (!r || --r->refs > 0) return;
    r->next_dead = dying;
    dying = r;
    if (is_destroying) return;
    is_destroying = true;
    while ((r = dying)) {
        dying = r->next_dead;
        destroy(r);
    }
    is_destroying = false;
}

/* ---- Numbers ---- */

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 29;
}

static void note_number(gr_region *r, const gr_op *op, const void *number) {
    uint64_t bits;
    memcpy(&bits, number, sizeof bits);
    for (; r; r = enclosing(r))
        r->numbers =
            (numbers_seen){mix(r->numbers.ops, (uintptr_t)op), mix(r->numbers.values, bits)};
}

static void note_numbers(gr_region *r, const gr_call *c) {
    for (int i = 0; i < c->n_in; i++)
        if (c->in[i] && c->in[i]->is_number) note_number(r, c->op, &c->in[i]->number);
    for (const gr_param *p = c->op->params; p && p->name; p++)
        if (p->kind == GR_PARAM_NUMBER) note_number(r, c->op, (const char *)c->attrs + p->offset);
}

/* Runs with other ops cannot be compared: only one of them may have had to fill a cache. */
static void check_numbers(const gr_region *r) {
    if (r->numbers.ops == r->first_numbers.ops && r->numbers.values != r->first_numbers.values)
        gr_fail("recompute: the block now uses another number than in the forward pass; pass it "
                "as an argument, rather than through a variable that changes");
}

/* ---- Older tensors ---- */

static old_read *find_read(const gr_region *r, const gr_storage *storage) {
    for (size_t i = r->n_reads; i-- > 0;)
        if (r->reads[i].storage == storage) return &r->reads[i];
    return NULL;
}

/* Whether a rerun may read a storage that the first run did not find there. The first run may have
 * made a constant and cached it. A serial of 0 marks one that a trace has just made. */
static bool is_constant(const gr_region *r, const gr_storage *storage, bool has_grad) {
    return storage->serial == 0 ||
           (!has_grad && storage->serial > r->first_serial && storage->serial < r->last_serial);
}

static void note_read(gr_region *r, gr_storage *storage, bool has_grad) {
    for (; r && storage && storage->serial < r->run_serial; r = enclosing(r)) {
        if (find_read(r, storage)) continue;
        if (r->is_rerun && !is_constant(r, storage, has_grad))
            gr_fail("recompute: the block now reads another tensor than in the forward pass; pass "
                    "it as an argument, rather than through a variable that changes");
        else if (!r->is_rerun &&
                 gr_reserve(&r->reads, &r->reads_capacity, r->n_reads + 1, sizeof(old_read)))
            r->reads[r->n_reads++] =
                (old_read){gr_storage_retain(storage), storage->version, false};
    }
}

static bool has_write(const write_log *log, const gr_tensor *x) {
    for (size_t i = 0; i < log->count; i++) {
        const gr_tensor *known = log->at[i].target;
        bool same = known->storage == x->storage && known->offset == x->offset &&
                    known->dtype == x->dtype && gr_same_shape(known, x);
        for (int axis = 0; same && axis < x->rank; axis++)
            same = known->stride[axis] == x->stride[axis];
        if (same) return true;
    }
    return false;
}

static void note_write(gr_region *r, const gr_tensor *x) {
    gr_storage *storage = x->storage;
    for (; r && storage && storage->serial < r->run_serial; r = enclosing(r)) {
        write_log *log = r->is_rerun ? &r->rerun_writes : &r->writes;
        if (has_write(log, x)) continue;
        gr_tensor *target = gr_alias(x), *before = gr_clone(target);
        if (gr_failed() || !gr_reserve(&log->at, &log->capacity, log->count + 1, sizeof(old_write)))
            return;
        log->at[log->count++] =
            (old_write){gr_retain(target), gr_retain(before), storage->version, storage->rebinds};
        old_read *read = find_read(r, storage); /* the clone has read it */
        if (read) read->is_written = true;
    }
}

static void before_compute(gr_region *r, const gr_call *c) {
    for (int i = 0; i < c->n_in; i++)
        if (c->in[i]) note_read(r, c->in[i]->storage, c->in[i]->requires_grad);
    for (int i = 0; i < c->n_out; i++) note_write(r, c->out[i]);
}

static void undo(const write_log *log) {
    for (size_t i = log->count; i-- > 0;) {
        const old_write *write = &log->at[i];
        gr_write(write->target, write->before);
        if (gr_failed()) return;
        gr_rewind_version(write->target->storage, write->version);
        write->target->storage->rebinds = write->rebinds;
    }
}

bool gr_region_check(const gr_region *r) {
    for (const old_read *read = r->reads; read && read < r->reads + r->n_reads; read++)
        if (!read->is_written && read->version != read->storage->version)
            return gr_fail("a tensor that a recomputed block reads was changed in place, but the "
                           "block needs its old values to run again"),
                   false;
    return true;
}

/* ---- Slots ---- */

static uint64_t form_of(const gr_node *node, const gr_saved *saved) {
    uint64_t hash = mix(mix(0, (uintptr_t)node->op), (uint64_t)saved->offset);
    hash = mix(mix(hash, (uint64_t)saved->dtype), (uint64_t)saved->device);
    for (int i = 0; i < 2 * saved->rank; i++) hash = mix(hash, (uint64_t)saved->sizes[i]);
    return hash;
}

static void fail_for_other_ops(void) {
    gr_fail("recompute: the block ran other ops, or on other shapes, than in the forward pass; it "
            "must do the same each time, and its parameters must stay frozen or trainable");
}

/* Returns its position from 1, or 0 on failure. */
static int fill_slot(gr_region *r, slot value) {
    if (r->is_rerun && (r->used == r->n_slots || r->slots[r->used].form != value.form))
        fail_for_other_ops();
    if (gr_failed() || !gr_reserve(&r->slots, &r->slots_capacity, r->used + 1, sizeof(slot)))
        return 0;
    gr_storage_retain(value.storage);
    retain(value.inner);
    r->slots[r->used++] = value;
    if (!r->is_rerun) r->n_slots = r->used;
    return (int)r->used;
}

/* The innermost region takes each value, and the node finds it by way of the outermost. */
static void on_record(gr_region *innermost, gr_node *node) {
    for (gr_saved *saved = node->operands; saved < node->operands + node->n_in + node->n_out;
         saved++) {
        if (!saved->storage) continue;
        note_read(innermost, saved->storage, saved->node != NULL);
        slot next = {saved->storage, saved->version, .form = form_of(node, saved)};
        for (gr_region *r = innermost; r; r = enclosing(r))
            next = (slot){.inner = r, .inner_slot = fill_slot(r, next), .form = next.form};
        if (gr_failed()) return;
        if (!node->region) node->region = retain(next.inner);
        gr_storage_release(saved->storage);
        saved->storage = NULL;
        saved->slot = next.inner_slot;
    }
}

void gr_reruns_clear(gr_reruns *reruns) {
    for (int i = 0; i < reruns->filled.count; i++) {
        empty(reruns->filled.at[i]);
        release(reruns->filled.at[i]);
    }
    release(reruns->current);
    free(reruns->filled.at);
    *reruns = (gr_reruns){0};
}

static bool has_filled(const gr_reruns *reruns, const gr_region *r) {
    for (int i = reruns->filled.count; i-- > 0;)
        if (reruns->filled.at[i] == r) return true;
    return false;
}

static gr_region *ask_for_rerun(gr_reruns *reruns, gr_region *r) {
    if (r->is_open) fail_for_other_ops();
    gr_region **entry = gr_failed() ? NULL : GR_APPEND(reruns->filled);
    if (entry) *entry = retain(r);
    return entry ? r : NULL;
}

/* A region's nodes are consecutive, so a pass never comes back to the one that it leaves. A pass
 * inside a block only borrows what it finds, since the pass around it needs those values too. */
gr_region *gr_region_load(gr_reruns *reruns, gr_node *node) {
    if (node->region != reruns->current) {
        gr_reruns_clear(reruns);
        reruns->current = retain(node->region);
    }
    for (gr_saved *saved = node->operands; saved < node->operands + node->n_in + node->n_out;
         saved++) {
        if (!saved->slot || saved->storage) continue;
        gr_region *r = node->region;
        slot *s = &r->slots[saved->slot - 1];
        for (; s->inner; s = &r->slots[s->inner_slot - 1]) r = s->inner;
        if (!s->storage) return ask_for_rerun(reruns, r);
        saved->storage = s->storage;
        saved->version = s->version;
        if (has_filled(reruns, r)) s->storage = NULL;
        else gr_storage_retain(s->storage);
    }
    return NULL;
}

void gr_region_unload(gr_node *node) {
    for (int i = 0; i < node->n_in + node->n_out; i++) {
        if (!node->operands[i].slot) continue;
        gr_storage_release(node->operands[i].storage);
        node->operands[i].storage = NULL;
    }
}

/* ---- Runs ---- */

/* Another tensor in the same place in the graph, which a write to `x` does not rebind. */
static gr_tensor *twin_of(const gr_tensor *x) {
    gr_tensor *twin = gr_alias(x);
    if (!gr_failed() && x->requires_grad) gr_set_node(twin, x->node, x->output);
    return twin;
}

static void open_region(gr_region *r) {
    gr_context *context = gr_current_context();
    r->outer = context->region;
    r->is_open = true;
    r->used = 0;
    r->numbers = (numbers_seen){0};
    r->run_serial = gr_next_storage_serial();
    context->region = retain(r);
}

gr_region *gr_region_begin(gr_tensors inputs) {
    if (gr_failed()) return NULL;
    size_t bytes = sizeof(gr_region) + (size_t)inputs.count * sizeof(gr_tensor *);
    gr_region *r = calloc(1, bytes);
    if (!r) return gr_fail_memory(bytes), NULL;
    r->attrs = (gr_custom_attrs){gr_custom_new_token(), 0, 0, gr_current_context()};
    open_region(r);
    r->first_serial = r->run_serial;
    for (; r->n_inputs < inputs.count && !gr_failed(); r->n_inputs++) {
        r->inputs[r->n_inputs] = gr_retain(twin_of(inputs.at[r->n_inputs]));
        note_read(r, inputs.at[r->n_inputs]->storage, false);
    }
    if (!gr_failed()) return r;
    gr_region_end(r, false);
    return NULL;
}

gr_tensors gr_region_reopen(gr_region *r) {
    if (gr_failed() || !gr_region_check(r)) return GR_NO_INPUTS;
    empty(r);
    r->is_rerun = true;
    open_region(r);
    undo(&r->writes);
    gr_tensors inputs = gr_list(r->n_inputs);
    for (int i = 0; i < inputs.count; i++) inputs.at[i] = twin_of(r->inputs[i]);
    return inputs;
}

void gr_region_end(gr_region *r, bool is_complete) {
    gr_context *context = gr_current_context();
    if (!r->is_open) return;
    /* Neither an outer region nor Ctrl-C may come between these writes. */
    bool was_interrupted = gr_take_interrupt();
    context->region = NULL;
    undo(&r->rerun_writes);
    clear_log(&r->rerun_writes);
    context->region = r->outer;
    if (was_interrupted) gr_interrupt();

    r->is_open = false;
    if (is_complete && r->used != r->n_slots) fail_for_other_ops();
    if (is_complete && r->is_rerun) check_numbers(r);
    if (!r->is_rerun) r->last_serial = gr_next_storage_serial(), r->first_numbers = r->numbers;
    if (!r->is_rerun || !is_complete || gr_failed()) empty(r);
    release(r);
}

const gr_custom_attrs *gr_region_attrs(const gr_region *r) { return &r->attrs; }

__attribute__((constructor)) static void hear_of_ops(void) {
    gr_region_hooks = (struct gr_region_hooks){note_numbers, before_compute, on_record, release};
}
