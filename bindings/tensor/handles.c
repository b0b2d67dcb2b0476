/* The table of tensors that Lua holds, with the pacing of its collector and its scopes. */
#include "bindings/tensor/handles.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/core/gpu.h"
#include "runtime/dispatch/launch.h"
#include "runtime/dispatch/node.h"
#include "runtime/graph/recorder.h"
#include "runtime/plan/trace.h"

/* What a handle or a node is taken to weigh, so that a loop of tiny tensors is collected too. */
enum { OVERHEAD_BYTES = 256, GENERATIONS = 1 << 26 };

/* Slots made inside scopes are linked in order of age, in a ring through slot 0. */
typedef struct slot {
    gr_tensor *tensor; /* NULL when free */
    int32_t generation;
    int32_t next_free, older, newer;
    bool spared;
    double scope; /* the one that will free it, or 0 */
    double birth; /* the latest scope to have opened by then */
} slot;

typedef struct table {
    grb_state shared;
    slot *slots;
    size_t capacity, results_capacity;
    int32_t first_free, made, in_use;
    double scope, latest_scope;
    double trace_scope; /* the one around the latest trace */
    double floor, allowance;
    bool takes_mapped; /* the call in progress can deal with the tensors of vmap */
    gr_context context;
} table;

static table *table_of(grb_state *state) { return (table *)state; }

gr_context *grb_context(grb_state *state) { return &table_of(state)->context; }

int grb_state_bytes(void) { return sizeof(table); }

/* The part that one core can use. sysconf adds up the parts of all of an AMD processor's dies. */
static double third_level_cache_bytes(void) {
    char kilobytes[32] = "";
    FILE *file = fopen("/sys/devices/system/cpu/cpu0/cache/index3/size", "re");
    if (!file) return 0;
    bool is_read = fgets(kilobytes, sizeof kilobytes, file);
    fclose(file);
    return is_read ? 1024.0 * (double)strtol(kilobytes, NULL, 10) : 0;
}

void grb_open(grb_state *state) {
    *table_of(state) = (table){.context = GR_NEW_CONTEXT};
    state->cache_bytes = third_level_cache_bytes();
    grb_context(state)->index_base = 1;
}

void grb_close(grb_state *state) {
    table *t = table_of(state);
    gr_end_context(&t->context);
    for (int i = 1; i <= state->slots; i++) grb_drop(state, i);
    free(t->slots);
    free(state->results);
    *t = (table){.context = t->context};
}

const char *grb_take_error(grb_state *state) {
    const char *message = gr_error();
    state->out_of_memory = gr_failed_for_memory() && !gr_wrote_old_storage();
    state->collection_due |= gr_failed_for_memory();
    gr_trace_error();
    gr_clear_error();
    return message;
}

/* ---- Slots ---- */

static void leave_scope(table *t, slot *s) {
    if (s->scope == 0) return;
    t->slots[s->older].newer = s->newer;
    t->slots[s->newer].older = s->older;
    s->scope = 0;
}

static int32_t take_slot(table *t) {
    int32_t index = t->first_free;
    if (index) {
        t->first_free = t->slots[index].next_free;
        return index;
    }
    index = t->shared.slots + 1;
    if (!GR_REQUIRE(!t->context.has_ended, "the Lua state is closing") ||
        !GR_REQUIRE(index < GRB_SLOTS, "more than %d tensors are alive at once", GRB_SLOTS) ||
        !gr_reserve(&t->slots, &t->capacity, (size_t)index + 1, sizeof(slot)))
        return 0;
    if (t->made == 0) t->slots[0] = (slot){0};
    if (index > t->made) t->slots[t->made = index] = (slot){0};
    return t->shared.slots = index;
}

static double id_for(table *t, gr_tensor *x) {
    if (!x) return 0;
    if (!x->handle) {
        if (!(x->handle = take_slot(t))) return 0;
        slot *s = &t->slots[x->handle];
        *s = (slot){gr_retain(x), s->generation, .older = t->slots[0].older, .scope = t->scope,
                    .birth = t->latest_scope};
        if (t->scope) t->slots[0].older = t->slots[s->older].newer = x->handle;
        t->in_use++;
        t->shared.uses_gpu |= gr_is_gpu(x->device);
    }
    return (double)t->slots[x->handle].generation * GRB_SLOTS + x->handle;
}

static slot *find(table *t, double id) {
    int64_t whole = id > 0 && id < 0x1p53 ? (int64_t)id : 0, index = whole % GRB_SLOTS;
    if (index == 0 || index > t->shared.slots) return NULL;
    slot *s = &t->slots[index];
    return s->tensor && s->generation == whole / GRB_SLOTS ? s : NULL;
}

void grb_drop(grb_state *state, int index) {
    table *t = table_of(state);
    slot *s = &t->slots[index];
    if (!s->tensor) return;
    leave_scope(t, s);
    s->tensor->handle = 0;
    gr_release(s->tensor);
    *s = (slot){.generation = (s->generation + 1) % GENERATIONS, .next_free = t->first_free};
    t->first_free = index;
    t->in_use--;
}

/* One that was kept counts as older. */
static bool predates_trace(const table *t, const slot *s) {
    return s->scope == 0 || s->birth < t->trace_scope;
}

static gr_tensor *look_up(grb_state *state, double id, bool with_data) {
    slot *s = find(table_of(state), id);
    if (s && s->tensor->n_mapped && with_data && !table_of(state)->takes_mapped)
        return gr_fail(GR_MAPPED_VALUES);
    if (s && predates_trace(table_of(state), s)) gr_trace_capture(s->tensor, with_data);
    return s ? s->tensor
             : gr_fail("this tensor was freed when the scope or compiled function that made it "
                       "ended; return it from there, or call keep on it. Or it is a copy of a "
                       "tensor's table: use clone to copy a tensor");
}

gr_tensor *grb_in_slot(grb_state *state, int index) { return table_of(state)->slots[index].tensor; }

gr_tensor *grb_tensor(grb_state *state, double id) { return look_up(state, id, true); }
const gr_tensor *grb_properties(grb_state *state, double id) { return look_up(state, id, false); }

void grb_start_capturing(grb_state *state) {
    table_of(state)->trace_scope = table_of(state)->latest_scope;
}

gr_tensor *grb_optional(grb_state *state, double id) {
    return id == 0 ? NULL : grb_tensor(state, id);
}

gr_tensors grb_tensors(grb_state *state, const double *ids, int count) {
    gr_tensors list = gr_list(count);
    for (int i = 0; i < list.count; i++) list.at[i] = grb_tensor(state, ids[i]);
    return list;
}

/* ---- Pacing ---- */

static void pace(table *t, bool restart) {
    double load =
        (double)gr_weighted_live_bytes() + OVERHEAD_BYTES * (double)(t->in_use + gr_live_nodes());
    if (restart || load < t->floor) t->floor = load;
    t->shared.growth = load - t->floor;
    if (t->shared.growth < t->shared.least_growth) t->shared.least_growth = t->shared.growth;
    t->shared.collection_due = t->shared.growth > t->allowance;
}

void grb_expect_to_keep(grb_state *state, size_t bytes) { table_of(state)->floor += (double)bytes; }

void grb_add_growth(grb_state *state, double bytes) { table_of(state)->floor -= bytes; }

void grb_set_allowance(grb_state *state, double allowance) {
    table_of(state)->allowance = allowance;
    pace(table_of(state), false);
}

/* Hands out low slots first, so that the range to sweep shrinks again after a burst. */
void grb_swept(grb_state *state, bool full, double allowance) {
    table *t = table_of(state);
    while (state->slots > 0 && !t->slots[state->slots].tensor) state->slots--;
    t->first_free = 0;
    for (int32_t index = state->slots; index > 0; index--) {
        if (t->slots[index].tensor) continue;
        t->slots[index].next_free = t->first_free;
        t->first_free = index;
    }
    t->allowance = allowance;
    pace(t, full);
}

size_t grb_begin(grb_state *state) {
    gr_lend_context(grb_context(state));
    gr_watch_writes();
    return gr_pool_begin();
}

size_t grb_begin_with_mapped(grb_state *state) {
    table_of(state)->takes_mapped = true;
    return grb_begin(state);
}

int grb_end(grb_state *state, size_t mark, gr_tensors results) {
    table *t = table_of(state);
    t->takes_mapped = false;
    gr_reserve(&state->results, &t->results_capacity, (size_t)results.count, sizeof(double));
    for (int i = 0; i < results.count && !gr_failed(); i++) {
        if (t->context.recorder) gr_record_outsider(results.at[i], false);
        state->results[i] = id_for(t, results.at[i]);
    }
    if (gr_failed_for_memory() && gr_wrote_old_storage())
        gr_error_context("stopped after it began to write");
    gr_pool_end(mark);
    gr_lend_context(NULL);
    pace(t, false);
    return gr_failed() ? -1 : results.count;
}

/* ---- Modes and scopes ---- */

void grb_set_modes(grb_state *state, bool grad, bool detached, bool anomaly, gr_dtype autocast,
                   bool autocast_off, double scope) {
    table *t = table_of(state);
    t->context.grad_enabled = grad;
    gr_record_no_grad(t->context.recorder, detached);
    t->context.detects_anomalies = anomaly;
    t->context.autocast = autocast;
    gr_record_autocast_off(t->context.recorder, autocast_off);
    t->scope = scope;
}

double grb_scope_open(grb_state *state) { return ++table_of(state)->latest_scope; }

/* Among the slots that are younger than the scope may be those of other coroutines' scopes. */
void grb_scope_close(grb_state *state, double scope) {
    table *t = table_of(state);
    for (int32_t index = t->made ? t->slots[0].older : 0, older;
         index && t->slots[index].birth >= scope; index = older) {
        slot *s = &t->slots[index];
        older = s->older;
        if (s->scope != scope) continue;
        if (!s->spared) grb_drop(state, index);
        else if (t->scope == 0) leave_scope(t, s);
        else s->scope = t->scope;
        s->spared = false;
    }
    pace(t, false);
}

void grb_spare(grb_state *state, double scope, double id) {
    slot *s = find(table_of(state), id);
    if (s && s->scope == scope) s->spared = true;
}

int grb_keep(grb_state *state, double id) {
    size_t mark = grb_begin_with_mapped(state);
    grb_tensor(state, id);
    slot *s = find(table_of(state), id);
    if (s && !predates_trace(table_of(state), s))
        gr_untraced("make a tensor to keep, such as a parameter");
    if (s && !gr_failed()) leave_scope(table_of(state), s);
    return grb_end(state, mark, GRB_NOTHING);
}
