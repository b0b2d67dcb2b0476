/* The MPI module. Every collective is non-blocking, so that it can run beside backward.
 *
 * MPI leaves it undefined what happens when ranks call different collectives, and mostly hangs. So
 * before each one, the ranks exchange a fixed-size signature of it on a separate communicator. If
 * the signatures differ, every rank raises an error. A rank that exits sends one too. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "kernels/common/kernel.h"
#include "runtime/comm/mpi/pmix.h"
#include "runtime/comm/mpi/session.h"
#include "runtime/comm/transport.h"
#include "runtime/core/error.h"
#include "runtime/core/pool.h"

enum { MAX_PENDING = 256, LONGEST_PIECE = 1 << 28, SHORTEST_SPLIT = 1 << 14, ALIGNMENT = 64 };

/* The maximum over the ranks of a signature, and of its negative, shows whether they all had it. */
enum { HIGHEST, LOWEST, LEAVER, CHECK_WORDS };

typedef struct order_check {
    int64_t words[CHECK_WORDS];
    char what[128];
} order_check;

/* A long reduction goes in two rounds: each rank receives one chunk from all and combines it, and
 * then hands it back to all. That sends the fewest bytes, needs only one poll in between, and gives
 * every rank the same bits. MPI_Iallreduce in place sends whole messages up and down a tree. */
typedef struct split {
    gr_collective message; /* whose count is that of one chunk */
    int request;           /* its place in `started` */
    /* These are kept for the next reduction in this place. */
    char *received;
    size_t capacity;
    int *layout; /* for each rank a count, which is 0 for this one; then a place for each */
} split;

static struct {
    MPI_Comm control, data, second_round; /* the calls on each are in one order on all ranks */
    int rank, size;
    pid_t process;
    bool broken; /* the ranks are out of step, and can only stop */
    order_check checks[MAX_PENDING];
    MPI_Request checking[MAX_PENDING], started[MAX_PENDING];
    split splits[MAX_PENDING];
    int n_checks, n_started, n_splits, n_combined;
} job;

static bool succeeded(int status) {
    char reason[MPI_MAX_ERROR_STRING];
    int length;
    if (status == MPI_SUCCESS) return true;
    MPI_Error_string(status, reason, &length);
    gr_fail("MPI failed: %s", reason);
    job.broken = true;
    return false;
}

static bool usable(void) {
    return !gr_failed() && GR_REQUIRE(!job.broken, "an earlier failure left the ranks out of step");
}

static MPI_Datatype type_of(const gr_collective *m) {
    return m->dtype == GR_UINT8     ? MPI_BYTE
           : m->dtype == GR_INT64   ? MPI_INT64_T
           : m->dtype == GR_FLOAT32 ? MPI_FLOAT
                                    : MPI_DOUBLE;
}

static MPI_Op mpi_op_of(const gr_collective *m) {
    return (const MPI_Op[]){MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX}[m->reduce_op];
}

static size_t bytes_of(const gr_collective *m) {
    return (size_t)(m->count * gr_dtype_size(m->dtype));
}

/* ---- The two rounds ---- */

static void scatter(gr_collective chunk) {
    split *s = &job.splits[job.n_splits];
    size_t bytes = bytes_of(&chunk) * (size_t)job.size;
    if (s->capacity < bytes) {
        free(s->received);
        /* Aligned as tensors are: some processors copy between nearly aligned blocks slowly. */
        s->received = aligned_alloc(ALIGNMENT, (size_t)gr_round_up((int64_t)bytes, ALIGNMENT));
        s->capacity = s->received ? bytes : 0;
    }
    if (!s->layout) s->layout = calloc(2 * (size_t)job.size, sizeof *s->layout);
    job.broken =
        !GR_REQUIRE(s->received && s->layout, "out of memory, for %zu bytes to receive", bytes);
    if (job.broken) return;
    s->message = chunk;
    s->request = job.n_started++;
    job.n_splits++;
    int *counts = s->layout, *places = counts + job.size;
    for (int rank = 0; rank < job.size; rank++) {
        counts[rank] = rank == job.rank ? 0 : (int)chunk.count;
        places[rank] = rank * (int)chunk.count;
    }
    succeeded(MPI_Ialltoallv(chunk.data, counts, places, type_of(&chunk), s->received, counts,
                             places, type_of(&chunk), job.data, &job.started[s->request]));
}

static MPI_Request *next_to_combine(void) {
    return job.n_combined < job.n_splits && !job.broken
               ? &job.started[job.splits[job.n_combined].request]
               : NULL;
}

static void combine(void) {
    const split *s = &job.splits[job.n_combined++];
    const gr_collective *m = &s->message;
    char *own = (char *)m->data + (size_t)job.rank * bytes_of(m);
    for (int rank = 0; rank < job.size; rank++)
        if (rank != job.rank)
            succeeded(MPI_Reduce_local(s->received + (size_t)rank * bytes_of(m), own, (int)m->count,
                                       type_of(m), mpi_op_of(m)));
    succeeded(MPI_Iallgather(MPI_IN_PLACE, 0, type_of(m), m->data, (int)m->count, type_of(m),
                             job.second_round, &job.started[s->request]));
}

/* ---- Waiting ---- */

/* MPI_Wait would keep a core busy for as long as another rank validates or saves. */
static bool complete(MPI_Request *request) {
    static const double SECONDS_OF_SPINNING = 0.05;
    static const struct timespec NAP = {.tv_nsec = 50000};
    double start = MPI_Wtime();
    for (int done; succeeded(MPI_Test(request, &done, MPI_STATUS_IGNORE));) {
        if (done) return true;
        if (MPI_Wtime() - start < SECONDS_OF_SPINNING) sched_yield();
        else nanosleep(&NAP, NULL);
    }
    return false;
}

static bool ranks_agree(const order_check *p) {
    if (p->words[HIGHEST] == -p->words[LOWEST]) return true;
    if (p->words[LEAVER])
        gr_fail("rank %lld has ended, while rank %d is at %s", (long long)p->words[LEAVER] - 1,
                job.rank, p->what);
    else
        gr_fail("rank %d is at %s, but another is not; all must make the same calls in the same "
                "order",
                job.rank, p->what);
    job.broken = true;
    return false;
}

static void wait_for_all(void) {
    if (!usable()) return;
    for (int i = 0; i < job.n_checks; i++)
        if (!complete(&job.checking[i]) || !ranks_agree(&job.checks[i])) return;
    while (next_to_combine() && complete(next_to_combine())) combine();
    for (int i = 0; i < job.n_started; i++)
        if (job.broken || !complete(&job.started[i])) return;
    job.n_checks = job.n_started = job.n_splits = job.n_combined = 0;
}

static void poll_all(void) {
    int done = true;
    while (usable() && done && next_to_combine())
        if (succeeded(MPI_Test(next_to_combine(), &done, MPI_STATUS_IGNORE)) && done) combine();
    if (usable()) succeeded(MPI_Testall(job.n_started, job.started, &done, MPI_STATUSES_IGNORE));
}

static bool busy(void) { return job.n_checks + job.n_started > 0; }

/* ---- Starting ---- */

static bool make_slot(void) {
    if (job.n_checks == MAX_PENDING || job.n_started == MAX_PENDING) wait_for_all();
    return usable();
}

static void submit(int64_t signature, int leaver, const char *what) {
    if (!make_slot()) return;
    order_check *p = &job.checks[job.n_checks];
    *p = (order_check){{signature, -signature, leaver}, ""};
    snprintf(p->what, sizeof p->what, "%s", what);
    succeeded(MPI_Iallreduce(MPI_IN_PLACE, p->words, CHECK_WORDS, MPI_INT64_T, MPI_MAX, job.control,
                             &job.checking[job.n_checks++]));
}

static void check_order(uint64_t signature, const char *what) {
    submit((int64_t)(signature >> 1 | 1), 0, what);
}

static int start_whole(const gr_collective *m, MPI_Request *request) {
    MPI_Datatype type = type_of(m);
    int count = (int)m->count;
    switch (m->kind) {
    case GR_ALL_REDUCE:
        return MPI_Iallreduce(MPI_IN_PLACE, m->data, count, type, mpi_op_of(m), job.data, request);
    case GR_BROADCAST: return MPI_Ibcast(m->data, count, type, m->root, job.data, request);
    default:
        return MPI_Iallgather(m->data, count, type, m->gathered, count, type, job.data, request);
    }
}

/* Starts some of a message, and returns how many elements. MPI counts in int. */
static int64_t start_some(gr_collective m) {
    if (m.kind != GR_ALL_GATHER) m.count = gr_min(m.count, LONGEST_PIECE);
    if (m.kind == GR_ALL_REDUCE && m.count >= gr_max(SHORTEST_SPLIT, job.size)) {
        m.count /= job.size;
        scatter(m);
        return m.count * job.size;
    }
    if (GR_REQUIRE(m.count <= INT32_MAX, "a tensor to gather on the CPU must be under 2 GiB"))
        succeeded(start_whole(&m, &job.started[job.n_started++]));
    return m.count;
}

static void start(const gr_collective *message) {
    for (gr_collective rest = *message; rest.count > 0 && make_slot();) {
        int64_t taken = start_some(rest);
        rest.data = (char *)rest.data + taken * gr_dtype_size(rest.dtype);
        rest.count -= taken;
    }
}

/* ---- Joining and leaving ---- */

/* If the others are still at work, they raise, and that ends the job while this waits for them. */
static void leave(int status, void *unused) {
    (void)unused;
    if (getpid() != job.process) return;
    fflush(NULL);
    if (status != 0 || job.broken || busy()) MPI_Abort(MPI_COMM_WORLD, status ? status : 1);
    gr_clear_error();
    submit(0, job.rank + 1, "its end");
    wait_for_all();
    gr_mpi_finalize();
}

static gr_local_ranks count_local_ranks(const cpu_set_t *cores) {
    gr_local_ranks local = {1, 0, gr_pmix_bound_by_default()};
    MPI_Comm host;
    if (!succeeded(MPI_Comm_split_type(job.data, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host)))
        return local;
    MPI_Comm_size(host, &local.count);
    cpu_set_t *all = gr_scratch((size_t)local.count, sizeof *all);
    if (all &&
        succeeded(MPI_Allgather(cores, sizeof *all, MPI_BYTE, all, sizeof *all, MPI_BYTE, host)))
        for (int i = 0; i < local.count; i++) {
            CPU_AND(&all[i], &all[i], cores);
            local.sharing += CPU_COUNT(&all[i]) > 0;
        }
    MPI_Comm_free(&host);
    return local;
}

static gr_local_ranks open_job(int rank, int size, const cpu_set_t *cores) {
    job.broken = !gr_mpi_initialize(rank);
    if (job.broken) return (gr_local_ranks){0};
    job.process = getpid();
    on_exit(leave, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    job.broken =
        !GR_REQUIRE(job.size == size,
                    "the launcher started %d ranks, but MPI sees %d; use the mpirun of the "
                    "MPI that grain was built with, or srun --mpi=pmix",
                    size, job.size);
    bool ready = usable() && succeeded(MPI_Comm_dup(MPI_COMM_WORLD, &job.control)) &&
                 succeeded(MPI_Comm_dup(MPI_COMM_WORLD, &job.data)) &&
                 succeeded(MPI_Comm_dup(MPI_COMM_WORLD, &job.second_round));
    return ready ? count_local_ranks(cores) : (gr_local_ranks){0};
}

GR_FOR_MODULES const gr_mpi gr_mpi_module = {open_job, check_order,  start,
                                             poll_all, wait_for_all, busy};
