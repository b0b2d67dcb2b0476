/* Profiles, for Lua. */
#include "bindings/graph/profiles.h"

#include <stdlib.h>

#include "runtime/dispatch/profile.h"

static _Thread_local gr_profile last;

static void forget_last(void) {
    free(last.events);
    last = (gr_profile){0};
}

bool grb_profile_begin(void) {
    if (gr_profiling()) return false;
    forget_last();
    gr_profile_begin();
    return true;
}

double grb_profile_end(bool *truncated) {
    last = gr_profile_end();
    *truncated = last.truncated;
    return last.seconds;
}

bool grb_profile_event(int index, grb_event *event) {
    if (index >= last.count) return forget_last(), false;
    const gr_event *e = &last.events[index];
    *event = (grb_event){e->name, e->shapes, e->start, e->seconds, e->arithmetic, e->bytes};
    return true;
}
