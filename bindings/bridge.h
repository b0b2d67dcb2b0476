/* What LuaJIT's FFI calls. declare.lua turns this file into its declarations. It is not public.
 *
 * Lua never holds a pointer to a tensor, only an id that each call checks. Numbers cross as
 * doubles, which Lua does not box. Unless it says otherwise, a function that returns int gives how
 * many ids it left in the state's `results`, or -1 with a message for grb_take_error. */
#pragma once

#include "grain.h"

/* An id is a slot, from 1, plus this times the slot's generation. */
enum { GRB_SLOTS = 67108864 };

/* The handles of one Lua state. This is the part that Lua reads. */
typedef struct grb_state {
    bool collection_due;
    bool out_of_memory;  /* the last error taken was for that, and its call had changed nothing */
    bool uses_gpu;       /* Lua has had a tensor on one */
    int slots;           /* the highest in use */
    double growth;       /* in bytes, of tensors, handles and nodes since they were fewest */
    double least_growth; /* since Lua last set it */
    double cache_bytes;  /* of the processor's third-level cache, or 0 */
    double *results;     /* 0 stands for nil */
} grb_state;

typedef struct gr_op gr_op;

/* ---- Handles (handles.c) ---- */

/* A state lies in Lua's memory, since other finalizers may still use it after grb_close. */
int grb_state_bytes(void);
void grb_open(grb_state *state);
void grb_close(grb_state *state);
const char *grb_take_error(grb_state *state);
void grb_drop(grb_state *state, int slot);
/* Ends a sweep. After a full garbage collection, the next waits for `allowance` more live bytes. */
void grb_swept(grb_state *state, bool full, double allowance);
/* Changes only the allowance. */
void grb_set_allowance(grb_state *state, double allowance);
/* Counts memory that is not the allocator's, but that a collection might free. */
void grb_add_growth(grb_state *state, double bytes);

/* A scope is known by its number, and 0 is none. New handles belong to the one among the modes. */
void grb_set_modes(grb_state *state, bool grad, bool detached, bool anomaly, gr_dtype autocast,
                   bool autocast_off, double scope);
double grb_scope_open(grb_state *state);
/* Frees the handles of a scope, but passes those that were spared to the one now among the modes.
 */
void grb_scope_close(grb_state *state, double scope);
void grb_spare(grb_state *state, double scope, double id);
int grb_keep(grb_state *state, double id);

/* ---- Ops (calls.c) ---- */

/* A gr_arg with ids for tensors. A list is `count` of the call's values, from `first`. */
typedef struct grb_arg {
    int kind, first, count;
    double number;
    const char *name, *text;
} grb_arg;

enum { GRB_MOST_ARGS = 48 };

typedef struct grb_op_info {
    const gr_op *op;
    const char *name, *doc;
    bool in_place;
} grb_op_info;

/* Steps `info` to the next op that Lua can call; start from zeroes. False after the last. */
bool grb_next_op(grb_op_info *info);
int grb_invoke(grb_state *state, const gr_op *op, bool in_place, const grb_arg *args, int count,
               const double *values);

/* ---- Tensors (tensors.c) ---- */

typedef struct grb_tensor_info {
    int rank;
    double shape[GR_MAX_RANK], numel;
    const char *dtype, *device;
    bool requires_grad;
    bool is_mapped;   /* it has a value for each sample of a vmap */
    bool is_recorded; /* an export must hear of each size that is read */
} grb_tensor_info;

int grb_describe(grb_state *state, double id, grb_tensor_info *info);
/* A number that two tensors have in common only if they start at the same element. */
double grb_first_element(grb_state *state, double id);
/* 1 if some of its elements may share memory, and otherwise 0. */
int grb_overlaps_itself(grb_state *state, double id);
/* The bits of runtime/dispatch/origin.h. */
int grb_origin(grb_state *state, double id);
int grb_set_origin(grb_state *state, double id, int origin);
int grb_from_values(grb_state *state, const double *values, const double *shape, int rank,
                    const char *dtype);
/* A tensor that has a shape and a dtype but no data. */
int grb_placeholder(grb_state *state, const double *shape, int rank, const char *dtype);
int grb_read(grb_state *state, double id, double *values, double count);
/* Gives a leaf the data of another tensor, and converts its gradient to match. */
int grb_replace_data(grb_state *state, double id, double source);
/* While it is on, no op may write to the tensor's storage. */
int grb_set_computed(grb_state *state, double id, bool on);

/* ---- Gradients (gradients.c) ---- */

int grb_set_requires_grad(grb_state *state, double id, bool on);
int grb_grad(grb_state *state, double id);
int grb_set_grad(grb_state *state, double id, double grad);
int grb_zero_grads(grb_state *state, const double *ids, int count);

typedef struct gr_backward_pass gr_backward_pass;

/* A backward pass that waits at a custom op, unless `token` is 0. */
typedef struct grb_pause {
    gr_backward_pass *pass;
    double token;
    int inputs, outputs;
} grb_pause;

/* These two give the targets' gradients; or, at a pause, those of the custom op's outputs and then
 * what it saved. A pass that does not pause has ended. */
int grb_backward(grb_state *state, const double *outputs, const double *grads, int n_outputs,
                 const double *targets, int n_targets, bool retain_graph, bool create_graph,
                 grb_pause *pause);
int grb_resume(grb_state *state, gr_backward_pass *pass, const double *grads, int count,
               grb_pause *pause);
void grb_abandon(gr_backward_pass *pass);
/* Sets only the token of `pause`. */
int grb_record_custom(grb_state *state, const double *inputs, int n_inputs, const double *outputs,
                      int n_outputs, const double *saved, int n_saved, grb_pause *pause);
/* Returns the token of a new gradient hook, or -1. */
double grb_add_hook(grb_state *state, double id);
void grb_remove_hook(grb_state *state, double id, double token);
double grb_forgotten_token(grb_state *state);

/* The graph of the tensor in `slot` has the custom node with this token; or, with token 0, shares a
 * node with the graph of the tensor in `other_slot`. */
typedef struct grb_graph_link {
    int slot, other_slot;
    double token;
} grb_graph_link;

/* Lists how handles lead to custom nodes, for grb_free_links. Without memory, the list is empty. */
grb_graph_link *grb_custom_links(grb_state *state, int *count);
void grb_free_links(grb_graph_link *links);

/* ---- Plans (plans.c) ---- */

typedef struct gr_plan gr_plan;

enum { GRB_MISMATCH = -2 }; /* from grb_replay: the plan does not fit the call */

bool grb_is_tracing(void);
int grb_untraced(const char *action);
int grb_trace_begin(grb_state *state, const double *arguments, int count);
int grb_trace_results(grb_state *state, const double *results, int count);
void grb_trace_suspend(bool suspended);
gr_plan *grb_trace_end(bool keep);
void grb_journal_begin(void);
void grb_journal_undo(void);
void grb_free_plan(gr_plan *plan);
void grb_share_arenas(grb_state *state, gr_plan **plans, int count);
int grb_replay(grb_state *state, gr_plan *plan, const double *arguments, int count, bool rehearsal);
int grb_plan_effects(grb_state *state, gr_plan *plan, const double *arguments, int count);
/* The text goes to grb_free_text. NULL without memory. */
char *grb_explain(const gr_plan *plan);
void grb_free_text(char *text);

/* ---- Files (files.c) ---- */

int grb_save(grb_state *state, const char *path, const char **names, const double *ids, int count);
/* Returns how many bytes it read. */
int grb_read_head(const char *path, char *head, int most);
int grb_read_idx(grb_state *state, const char *path);

typedef struct gr_lock gr_lock;

/* Locks the file that `path` names against other callers of this. Returns 0 if another holds it,
 * and otherwise 1. `lock` is NULL where the file system has no locks. */
int grb_lock(const char *path, gr_lock **lock);
void grb_unlock(gr_lock *lock);

/* ---- GPUs (gpus.c) ---- */

typedef struct grb_gpu_info {
    int device;
    const char *name;
    double free_bytes, total_bytes;
} grb_gpu_info;

int grb_describe_gpu(const char *device, grb_gpu_info *info);
int grb_synchronize(grb_state *state, const char *device);

/* ---- The rest (system.c) ---- */

int grb_seed(grb_state *state, double seed);
int grb_random_streams(grb_state *state);
int grb_set_random_streams(grb_state *state, double id);
double grb_seconds(void);
void grb_release_cached(void);
/* The width of the terminal that standard error is, or 0. */
int grb_terminal_width(void);
const char *grb_nearest(const char *wrong, const char **candidates, int count);
