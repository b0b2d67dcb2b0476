/* Communication between ranks, for Lua. */
#include "bindings/system/comm.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "bindings/tensor/handles.h"
#include "runtime/comm/buckets.h"
#include "runtime/comm/collectives.h"
#include "runtime/comm/world.h"
#include "runtime/dispatch/apply.h"
#include "runtime/platform/mpi_environment.h"

int grb_rank(void) { return gr_read_mpi_env().rank; }
int grb_ranks(void) { return gr_read_mpi_env().size; }

/* Between these two, errors do not get the name of an inner op: Lua names the caller. */
static size_t begin(grb_state *state) {
    gr_enter();
    return grb_begin(state);
}

static int end(grb_state *state, size_t mark, gr_tensors results) {
    gr_leave(NULL, "");
    return grb_end(state, mark, results);
}

int grb_open_world(grb_state *state, bool divide_threads) {
    size_t mark = begin(state);
    gr_world_open(divide_threads);
    return end(state, mark, GRB_NOTHING);
}

int grb_all_reduce(grb_state *state, double id, int reduce_op, bool averages) {
    size_t mark = begin(state);
    gr_all_reduce(grb_tensor(state, id), (gr_reduce_op)reduce_op, averages);
    return end(state, mark, GRB_NOTHING);
}

int grb_broadcast(grb_state *state, double id, int root) {
    size_t mark = begin(state);
    gr_broadcast_from(grb_tensor(state, id), root);
    return end(state, mark, GRB_NOTHING);
}

int grb_all_gather(grb_state *state, double id) {
    size_t mark = begin(state);
    gr_tensor *all = gr_all_gather(grb_tensor(state, id));
    return end(state, mark, GR_TENSORS(all));
}

int grb_barrier(grb_state *state) {
    size_t mark = begin(state);
    gr_barrier();
    return end(state, mark, GRB_NOTHING);
}

int grb_gather_bytes(grb_state *state, const char *own, double length, char *all) {
    size_t mark = begin(state);
    gr_read(gr_all_gather(gr_from_data(own, GR_INTS((int64_t)length), GR_UINT8)), all, GR_UINT8);
    return end(state, mark, GRB_NOTHING);
}

int grb_new_buckets(grb_state *state, const double *ids, int count, gr_buckets **made) {
    size_t mark = begin(state);
    *made = gr_buckets_new(grb_tensors(state, ids, count));
    return end(state, mark, GRB_NOTHING);
}

void grb_free_buckets(gr_buckets *buckets) { gr_buckets_free(buckets); }
void grb_watch_buckets(gr_buckets *buckets) { gr_buckets_watch(buckets); }

int grb_flush_buckets(grb_state *state, gr_buckets *buckets) {
    size_t mark = begin(state);
    gr_buckets_flush(buckets);
    return end(state, mark, GRB_NOTHING);
}

int grb_finish_buckets(grb_state *state, gr_buckets *buckets) {
    size_t mark = begin(state);
    gr_buckets_finish(buckets);
    return end(state, mark, GRB_NOTHING);
}

void grb_mute_output(bool muted) {
    static int original = -1;
    if (muted == (original >= 0)) return;
    fflush(stdout);
    int target = muted ? open("/dev/null", O_WRONLY | O_CLOEXEC) : original;
    if (target < 0) return;
    original = muted ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0) : -1;
    if (!muted || original >= 0) dup2(target, STDOUT_FILENO);
    close(target);
}
