/* The signal handlers. Ctrl-C asks both the running op and the Lua interpreter to stop, and
 * whichever takes the request first raises the error. */
#include "bindings/signals.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { LUA_COUNT_MASK = 8, SECONDS_TO_ANSWER = 2 };

/* The host's functions are looked up, since libgrain also runs where there is no Lua. */
static struct {
    int (*set)(void *lua, void *function, int mask, int count);
    void *function;
    void *volatile lua;
} hook;

static pthread_t lua_thread;
static volatile sig_atomic_t is_patient, interrupted, noted;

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

/* ---- Interrupting ---- */

static volatile sig_atomic_t alarm_is_set;

static void on_no_answer(int number) {
    (void)number;
    die_of(SIGINT);
}

void grb_borrow_hook(void *lua) {
    void *(*get)(void *) = dlsym(RTLD_DEFAULT, "lua_gethook");
    hook.lua = NULL;
    hook.set = dlsym(RTLD_DEFAULT, "lua_sethook");
    if (!lua || !get || !hook.set) return;
    hook.function = get(lua);
    hook.set(lua, NULL, 0, 0);
    hook.lua = lua;
}

void grb_hook_after(int instructions) {
    if (hook.lua)
        hook.set(hook.lua, hook.function, instructions ? LUA_COUNT_MASK : 0, instructions);
    if (instructions || !alarm_is_set) return;
    alarm(0);
    alarm_is_set = false;
}

static void on_interrupt(int number) {
    int saved = errno;
    if (pthread_equal(pthread_self(), lua_thread)) {
        interrupted = true;
        gr_interrupt();
        grb_hook_after(1);
        /* A loop that LuaJIT has compiled runs no hooks, and may call no op. */
        if (hook.lua && !is_patient && !alarm_is_set) {
            handle(SIGALRM, on_no_answer, 0, NULL);
            alarm(SECONDS_TO_ANSWER);
            alarm_is_set = true;
        }
    } else {
        pthread_kill(lua_thread, number);
    }
    errno = saved;
}

void grb_catch_interrupts(bool patient) {
    struct sigaction previous;
    lua_thread = pthread_self();
    is_patient = patient;
    /* Without SA_RESTART, so that waiting for input stops too. */
    listen_to(SIGINT, on_interrupt, 0, &previous);
}

bool grb_was_interrupted(void) {
    bool was = interrupted;
    if (was) interrupted = false;
    return was;
}

/* ---- Deferring ---- */

static void on_deferred(int number) {
    if (!pthread_equal(pthread_self(), lua_thread)) {
        pthread_kill(lua_thread, number);
    } else if (number == SIGTERM) {
        noted = GRB_TERM;
    } else if (noted == GRB_NO_SIGNAL) {
        noted = GRB_INT;
    } else {
        if (noted == GRB_INT) noted = GRB_NO_SIGNAL;
        on_interrupt(number);
    }
}

void grb_defer_signals(bool on) {
    static struct sigaction before_int, before_term;
    static int depth;
    if (on && depth++ == 0) {
        lua_thread = pthread_self();
        noted = GRB_NO_SIGNAL;
        listen_to(SIGINT, on_deferred, SA_RESTART, &before_int);
        listen_to(SIGTERM, on_deferred, SA_RESTART, &before_term);
    } else if (!on && --depth == 0) {
        sigaction(SIGINT, &before_int, NULL);
        sigaction(SIGTERM, &before_term, NULL);
    }
}

int grb_noted_signal(void) { return noted; }

void grb_forget_signal(void) {
    interrupted = interrupted || noted == GRB_INT;
    noted = GRB_NO_SIGNAL;
}
