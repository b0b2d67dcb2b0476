/* Ctrl-C and SIGTERM, for lua/grain/ffi/signals.lua. It is not public. */
#pragma once

#include "bindings/bridge.h"

enum { GRB_NO_SIGNAL, GRB_INT, GRB_TERM };

/* Removes and remembers a lua_State's debug hook. On the main thread, Ctrl-C reinstalls it. */
void grb_borrow_hook(void *lua);
void grb_forget_hook(void *lua);
/* Has the hook run after so many instructions. 0 says that Ctrl-C has been answered. */
void grb_hook_after(int instructions);

/* A debug hook, which the host may have set from C, where Lua's debug library cannot restore it. */
typedef struct grb_hook {
    void *function;
    int mask, count;
} grb_hook;

grb_hook grb_get_hook(void *lua);
void grb_set_hook(void *lua, const grb_hook *saved);

/* From now on Ctrl-C interrupts. Unless `patient`, one that goes unanswered ends the process. */
void grb_catch_interrupts(bool patient);
/* Whether one has interrupted since the last call. */
bool grb_was_interrupted(void);

/* Starts or stops deferring both signals, which are then only noted. Calls nest, from any
 * thread. */
void grb_defer_signals(bool on);
int grb_noted_signal(void);
void grb_forget_signal(void);
/* Flushes every file, then ends the process as the signal does by default. */
void grb_die_of(int name);
