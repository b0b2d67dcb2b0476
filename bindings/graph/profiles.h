/* What grain.profile calls through the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"

typedef struct grb_event {
    const char *name, *shapes;
    double start, seconds, arithmetic, bytes;
} grb_event;

/* False if this thread is already profiling. */
bool grb_profile_begin(void);
/* Stops, and returns the seconds that the profile covers. */
double grb_profile_end(bool *truncated);
/* Describes an event, from 0. After the last it frees them all, and returns false. */
bool grb_profile_event(int index, grb_event *event);
