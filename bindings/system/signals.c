/* The signal handlers. Ctrl-C asks both the running op and the Lua interpreter to stop, and
 * whichever takes the request first raises the error. Signals are the whole process's, and only an
 * interpreter on its main thread is asked. */
#include "bindings/system/signals.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LUA_COUNT_MASK = 8, SECONDS_TO_ANSWER = 2 };

/* The host's functions are looked up, since libgrain also runs where there is no Lua. */
static struct {
    int (*set)(void *lua, void *function, int mask, int count);
    void *function;
    void *_Atomic lua;
} hook;

static atomic_bool is_patient, interrupted;
static atomic_int noted;

static bool is_main_thread(void) { return syscall(SYS_gettid) == getpid(); }

static void handle(int number, void (*handler)(int), int flags, struct sigaction *previous) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigemptyset(&action.sa_mask);
    sigaction(number, &action, previous);
}

/* A signal that the process was started to ignore, as a background job is, stays ignored. */
static void listen_to(int number, void (*handler)(int), int flags, struct sigaction *previous) {
    sigaction(number, NULL, previous);
    if (previous->sa_handler != SIG_IGN) handle(number, handler, flags, NULL);
}

static void die_of(int number) {
    handle(number, SIG_DFL, 0, NULL);
    kill(getpid(), number);
}

void grb_die_of(int name) {
    fflush(NULL);
    die_of(name == GRB_INT ? SIGINT : SIGTERM);
}

static atomic_bool alarm_is_set;

static void on_no_answer(int number) {
    (void)number;
    die_of(SIGINT);
}

grb_hook grb_get_hook(void *lua) {
    void *(*function)(void *) = dlsym(RTLD_DEFAULT, "lua_gethook");
    int (*mask)(void *) = dlsym(RTLD_DEFAULT, "lua_gethookmask");
    int (*count)(void *) = dlsym(RTLD_DEFAULT, "lua_gethookcount");
    if (!function || !mask || !count) return (grb_hook){0};
    return (grb_hook){function(lua), mask(lua), count(lua)};
}

void grb_set_hook(void *lua, const grb_hook *saved) {
    __typeof__(hook.set) set = dlsym(RTLD_DEFAULT, "lua_sethook");
    if (set && saved->function) set(lua, saved->function, saved->mask, saved->count);
}

void grb_borrow_hook(void *lua) {
    void *function = grb_get_hook(lua).function;
    __typeof__(hook.set) set = dlsym(RTLD_DEFAULT, "lua_sethook");
    if (!function || !set) return;
    set(lua, NULL, 0, 0);
    if (!is_main_thread()) return;
    hook.lua = NULL;
    hook.set = set;
    hook.function = function;
    hook.lua = lua;
}

void grb_forget_hook(void *lua) { atomic_compare_exchange_strong(&hook.lua, &lua, NULL); }

void grb_hook_after(int instructions) {
    void *lua = hook.lua;
    if (lua && is_main_thread())
        hook.set(lua, hook.function, instructions ? LUA_COUNT_MASK : 0, instructions);
    if (instructions || !alarm_is_set) return;
    alarm(0);
    alarm_is_set = false;
}

/* Returns whether the main thread is to handle the signal instead. */
static bool passed_on(int number) {
    return hook.lua && !is_main_thread() && syscall(SYS_tgkill, getpid(), getpid(), number) == 0;
}

static void on_interrupt(int number) {
    int saved = errno;
    if (!passed_on(number)) {
        interrupted = true;
        gr_interrupt();
        grb_hook_after(1);
        /* A loop that LuaJIT has compiled runs no hooks, and may call no op. */
        if (hook.lua && !is_patient && !alarm_is_set) {
            handle(SIGALRM, on_no_answer, 0, NULL);
            alarm(SECONDS_TO_ANSWER);
            alarm_is_set = true;
        }
    }
    errno = saved;
}

void grb_catch_interrupts(bool patient) {
    struct sigaction previous;
    is_patient = patient;
    /* Without SA_RESTART, so that waiting for input stops too. */
    listen_to(SIGINT, on_interrupt, 0, &previous);
}

bool grb_was_interrupted(void) { return atomic_exchange(&interrupted, false); }

static void on_deferred(int number) {
    if (number == SIGTERM) {
        noted = GRB_TERM;
    } else if (noted == GRB_NO_SIGNAL) {
        noted = GRB_INT;
    } else if (!passed_on(number)) {
        if (noted == GRB_INT) noted = GRB_NO_SIGNAL;
        on_interrupt(number);
    }
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* How many calls are deferring, in all and on this thread. */
static int depth;
static _Thread_local int own_depth;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void set_depth(int new_depth) {
    static struct sigaction before_int, before_term;
    if (depth <= 0 && new_depth > 0) {
        noted = GRB_NO_SIGNAL;
        listen_to(SIGINT, on_deferred, SA_RESTART, &before_int);
        listen_to(SIGTERM, on_deferred, SA_RESTART, &before_term);
    } else if (depth > 0 && new_depth <= 0) {
        sigaction(SIGINT, &before_int, NULL);
        sigaction(SIGTERM, &before_term, NULL);
    }
    depth = new_depth > 0 ? new_depth : 0;
}

/* The other threads' calls will never end there. */
static void unlock_in_child(void) {
    set_depth(own_depth < depth ? own_depth : depth);
    unlock();
}

__attribute__((constructor)) static void register_fork_handlers(void) {
    pthread_atfork(lock, unlock, unlock_in_child);
}

void grb_defer_signals(bool on) {
    lock();
    own_depth += on ? 1 : -1;
    set_depth(depth + (on ? 1 : -1));
    unlock();
}

int grb_noted_signal(void) { return noted; }

void grb_forget_signal(void) {
    if (atomic_exchange(&noted, GRB_NO_SIGNAL) == GRB_INT) interrupted = true;
}
