/* Ending a worker in which HDF5 has crashed, loops or takes memory without end.
 *
 * It counts CPU time, so a slow disk or a busy machine never trips it. The allowance grows with the
 * work that the reader announces, so a large file does not either. */
#include <math.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include "runtime/io/hdf5/module/worker.h"

enum {
    TICKS_A_SECOND = 20,
    BASE_SECONDS = 3,
    BYTES_A_SECOND = 4 << 20, /* far below the slowest filter or conversion */
    BASE_MEMORY = 512 << 20,
    MEMORY_PER_BYTE = 16
};

static const h5_reply CRASHED = {"it is damaged: the HDF5 library crashed on it", true};
static const h5_reply STUCK = {"it is damaged: the HDF5 library got stuck on it", true};

bool h5_is_worker;
static int host;
static volatile sig_atomic_t is_watching;
static volatile double ticks_left, most_memory;

static double peak_memory(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return 1024 * (double)usage.ru_maxrss;
}

/* Exiting from the handler leaves no core dump, and nothing in the system's log. */
static void end_with(const h5_reply *reply) {
    h5_send(host, reply, sizeof *reply);
    _exit(1);
}

static void on_signal(int number) {
    if (number != SIGPROF) end_with(&CRASHED);
    if (is_watching && (--ticks_left < 0 || peak_memory() > most_memory)) end_with(&STUCK);
}

void h5_start_watchdog(int socket) {
    static const int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGPROF};
    static char stack[1 << 17]; /* endless recursion leaves none */
    h5_is_worker = true;
    host = socket;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK | SA_RESTART};
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < sizeof SIGNALS / sizeof *SIGNALS; i++)
        sigaction(SIGNALS[i], &action, NULL);
    struct timeval tick = {0, 1000000 / TICKS_A_SECOND};
    setitimer(ITIMER_PROF, &(struct itimerval){tick, tick}, NULL);
}

void h5_expect_work(double bytes) {
    if (!h5_is_worker) return;
    ticks_left = fmax(ticks_left, TICKS_A_SECOND * (BASE_SECONDS + bytes / BYTES_A_SECOND));
    most_memory += MEMORY_PER_BYTE * bytes;
}

void h5_watch(void) {
    ticks_left = TICKS_A_SECOND * BASE_SECONDS;
    most_memory = peak_memory() + BASE_MEMORY;
    is_watching = true;
}

void h5_stop_watching(void) { is_watching = false; }
