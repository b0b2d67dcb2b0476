/* Files, for Lua. */
#include <stdlib.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/tracing.h"
#include "runtime/dispatch/origin.h"
#include "runtime/io/atomic_write.h"
#include "runtime/io/stream.h"

int grb_origin(grb_state *state, double id) {
    const gr_tensor *x = grb_properties(state, id);
    return gr_failed() ? -1 : x->origin;
}

int grb_set_origin(grb_state *state, double id, int origin) {
    size_t mark = grb_begin(state);
    gr_tensor *x = grb_tensor(state, id);
    if (!gr_failed() && !(x->origin & GR_IN_CHAIN)) x->origin = (uint8_t)origin;
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_save(grb_state *state, const char *path, const char **names, const double *ids, int count) {
    size_t mark = grb_begin(state);
    gr_save(path, (gr_named_tensors){count, names, grb_tensors(state, ids, count).at});
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_read_head(const char *path, char *head, int most) {
    size_t mark = gr_pool_begin();
    gr_source source = {0};
    if (gr_untraced("use files") && gr_open_source(&source, path)) {
        gr_take(&source, head, gr_min(most, source.size));
        gr_close_source(&source);
    }
    gr_pool_end(mark);
    return gr_failed() ? -1 : (int)source.position;
}

int grb_read_idx(grb_state *state, const char *path) {
    size_t mark = grb_begin(state);
    gr_tensor *x = gr_read_idx(path);
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_lock(const char *path, gr_lock **lock) {
    *lock = malloc(sizeof **lock);
    if (!*lock) return gr_fail_memory(sizeof **lock), -1;
    gr_lock_outcome outcome = gr_lock_target(*lock, path);
    if (outcome >= GR_LOCK_CREATED) return 1;
    free(*lock);
    *lock = NULL;
    return gr_failed() ? -1 : outcome == GR_LOCK_UNSUPPORTED;
}

void grb_unlock(gr_lock *lock) {
    if (lock) gr_unlock(lock);
    free(lock);
}
