/* The worker threads. Each has a mailbox for one part of the work.
 *
 * After its own part, the caller runs any part whose worker has not started. So, unlike at OpenMP's
 * barrier, nobody waits for a thread that is asleep or has lost its core to another process. */
#include "kernels/cpu/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels/cpu/clock.h"
#include "kernels/cpu/float_mode.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { IDLE, POSTED, RUNNING };
enum { SPINS_PER_YIELD = 256 };
static const double SPIN_SECONDS = 0.002;

typedef struct work {
    void (*task)(void *job, gr_part part);
    void *job;
    gr_part part;
    gr_float_mode mode; /* the caller's */
} work;

typedef struct worker {
    alignas(64) atomic_int state;
    atomic_bool asleep;
    work work;
    sem_t wakeup;
    /* How far it has prefetched. Not thread-local: glibc aborts if it cannot allocate that. */
    alignas(64) intptr_t hint;
    intptr_t next, end;
} worker;

static worker workers[GR_MAX_THREADS]; /* part 0 is the caller's, so the first is unused */
static int started = 1;
static atomic_flag in_use = ATOMIC_FLAG_INIT;
static atomic_int threads;

/* Returns true on the turns when it let another thread have the core. */
static bool relax(unsigned turn) {
#ifdef __x86_64__
    _mm_pause();
#endif
    return turn % SPINS_PER_YIELD == 0 && sched_yield() == 0;
}

/* A worker may see a mixture of two hints, which costs only a useless prefetch. */
static struct {
    alignas(64) _Atomic intptr_t data;
    _Atomic int64_t share;
    atomic_int parts;
} expected;

void gr_parallel_expect(const void *data, int64_t bytes, int parts) {
    atomic_store_explicit(&expected.share, bytes / parts, memory_order_relaxed);
    atomic_store_explicit(&expected.parts, parts, memory_order_relaxed);
    atomic_store_explicit(&expected.data, (intptr_t)data, memory_order_release);
}

/* Asks for a little more of the worker's share. False if it has all that its cache should hold. */
static bool prefetch_expected(worker *self) {
    enum { LINE = 64, AT_ONCE = 8 * LINE, MOST = 384 << 10 };
    if (self->hint != expected.data) {
        int64_t part = self - workers;
        self->hint = expected.data;
        self->next = self->hint + part * expected.share;
        self->end = self->next + (part < expected.parts ? gr_min(expected.share, MOST) : 0);
    }
    if (self->next >= self->end) return false;
    for (intptr_t at = self->next; at < self->next + AT_ONCE; at += LINE)
        __builtin_prefetch((const void *)at, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
    self->next += AT_ONCE;
    return true;
}

/* Spins through the short gaps between kernels, and sleeps through long ones. */
static void await_work(worker *self) {
    double since = 0;
    for (unsigned turn = 1; atomic_load(&self->state) != POSTED; turn++) {
        if (prefetch_expected(self) || !relax(turn)) continue;
        if (since == 0) since = gr_now();
        if (gr_now() - since < SPIN_SECONDS) continue;
        atomic_store(&self->asleep, true);
        if (atomic_load(&self->state) != POSTED) sem_wait(&self->wakeup);
        atomic_store(&self->asleep, false);
        since = 0;
    }
}

static bool claim(worker *w) {
    int posted = POSTED;
    if (!atomic_compare_exchange_strong(&w->state, &posted, RUNNING)) return false;
    gr_set_float_mode(w->work.mode);
    w->work.task(w->work.job, w->work.part);
    atomic_store_explicit(&w->state, IDLE, memory_order_release);
    return true;
}

static void *serve(void *self) {
    for (;;) {
        await_work(self);
        claim(self);
    }
    return NULL;
}

/* A worker that cannot start is no loss: the caller takes its parts back. */
static void start_workers(int count) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals belong to the program's own threads */
    for (; started < count; started++) {
        worker *w = &workers[started];
        atomic_store(&w->state, IDLE);
        atomic_store(&w->asleep, false);
        sem_init(&w->wakeup, 0, 0);
        pthread_t thread;
        if (pthread_create(&thread, NULL, serve, w) == 0) pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void reset_in_child(void) {
    started = 1;
    atomic_flag_clear(&in_use);
}

__attribute__((constructor)) static void register_fork_handlers(void) {
    pthread_atfork(NULL, NULL, reset_in_child);
}

void gr_parallel(int parts, void (*task)(void *job, gr_part part), void *job) {
    if (parts == 1 || atomic_flag_test_and_set(&in_use)) {
        for (int i = 0; i < parts; i++) task(job, (gr_part){i, parts});
        return;
    }
    if (started < parts) start_workers(parts);
    for (int i = 1; i < parts; i++) {
        workers[i].work = (work){task, job, {i, parts}, gr_get_float_mode()};
        atomic_store(&workers[i].state, POSTED);
        if (atomic_load(&workers[i].asleep) && atomic_exchange(&workers[i].asleep, false))
            sem_post(&workers[i].wakeup);
    }
    task(job, (gr_part){0, parts});
    for (int i = parts - 1; i > 0; i--) claim(&workers[i]);
    for (int i = 1; i < parts; i++)
        for (unsigned turn = 1; atomic_load(&workers[i].state) != IDLE; turn++) relax(turn);
    atomic_flag_clear(&in_use);
}

typedef struct items {
    void (*task)(void *job, int64_t item, int part);
    void *job;
    struct {
        alignas(64) _Atomic int64_t next;
        int64_t end;
    } shares[GR_MAX_THREADS];
} items;

static void take_items(void *context, gr_part part) {
    items *all = context;
    for (int turn = 0; turn < part.count; turn++) {
        int owner = (part.index + turn) % part.count;
        for (int64_t item; (item = all->shares[owner].next++) < all->shares[owner].end;)
            all->task(all->job, item, part.index);
    }
}

void gr_parallel_items(int parts, int64_t count, void (*task)(void *job, int64_t item, int part),
                       void *job) {
    if (parts == 1) { /* atomics would be a tenth of a small call */
        for (int64_t item = 0; item < count; item++) task(job, item, 0);
        return;
    }
    items all;
    all.task = task;
    all.job = job;
    for (int i = 0; i < parts; i++) {
        gr_range share = gr_share(count, 1, (gr_part){i, parts});
        atomic_init(&all.shares[i].next, share.begin);
        all.shares[i].end = share.end;
    }
    gr_parallel(parts, take_items, &all);
}

int gr_parallel_threads(void) {
    if (threads == 0) {
        const char *setting = getenv("GRAIN_THREADS");
        int64_t wanted = setting ? strtoll(setting, NULL, 10) : 0;
        threads = (int)gr_min(wanted > 0 ? wanted : gr_available_cores(), GR_MAX_THREADS);
    }
    return threads;
}

void gr_parallel_set_threads(int count) { threads = count; }
