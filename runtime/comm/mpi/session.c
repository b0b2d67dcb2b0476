/* MPI_Init waits for every rank, has no time limit, and cannot be interrupted. So a thread of its
 * own calls it, and stays to call MPI_Finalize, which MPI wants from the same thread. */
#include "runtime/comm/mpi/session.h"

#include <errno.h>
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/comm/mpi/pmix.h"
#include "runtime/core/error.h"

static struct {
    pthread_t thread;
    sem_t joined, leaving;
    int status, thread_level;
} session;

static void *keep_session(void *unused) {
    session.status = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &session.thread_level);
    sem_post(&session.joined);
    while (sem_wait(&session.leaving) != 0) continue;
    MPI_Finalize();
    return unused;
}

/* The thread takes no signals, so they still reach the script. */
static bool start_thread(void) {
    sigset_t all, before;
    sigfillset(&all);
    sem_init(&session.joined, 0, 0);
    sem_init(&session.leaving, 0, 0);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int problem = pthread_create(&session.thread, NULL, keep_session, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return GR_REQUIRE(!problem, "there are no resources for a thread that joins the job");
}

static double seconds_to_wait(void) {
    const char *text = getenv("GRAIN_JOIN_SECONDS");
    if (!text) return 600;
    char *end;
    double seconds = strtod(text, &end);
    if (!(seconds > 0 && seconds <= 1e9) || *end)
        gr_fail("GRAIN_JOIN_SECONDS must be a number above 0 and up to 1e9, not \"%s\"", text);
    return seconds;
}

static bool joins_within(double seconds) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double end = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec + seconds;
    struct timespec deadline = {(time_t)end, (long)(1e9 * (end - (double)(time_t)end))};
    while (sem_timedwait(&session.joined, &deadline) != 0)
        if (errno != EINTR) return false;
    return true;
}

/* mpirun tells nobody if a rank ends before any other has joined, so ask it every second. */
static bool await_ranks(int rank, double seconds) {
    for (int waited = 0; waited < seconds; waited++) {
        if (joins_within(seconds - waited < 1 ? seconds - waited : 1)) return true;
        int ended = gr_pmix_ended_rank(rank);
        if (!GR_REQUIRE(ended < 0,
                        "rank %d has ended without joining the job; every rank must call fit, "
                        "distributed.rank or a collective",
                        ended))
            return false;
    }
    return GR_REQUIRE(false,
                      "not all ranks joined the job within %g seconds; to wait longer, set "
                      "GRAIN_JOIN_SECONDS",
                      seconds);
}

bool gr_mpi_initialize(int rank) {
    double seconds = seconds_to_wait();
    return !gr_failed() && start_thread() && await_ranks(rank, seconds) &&
           GR_REQUIRE(session.status == MPI_SUCCESS, "MPI did not start (error %d)",
                      session.status) &&
           GR_REQUIRE(session.thread_level >= MPI_THREAD_SERIALIZED,
                      "this MPI may be called from only one thread; grain needs one that grants "
                      "MPI_THREAD_SERIALIZED");
}

void gr_mpi_finalize(void) {
    sem_post(&session.leaving);
    pthread_join(session.thread, NULL);
}
