/* Timing each kernel that a thread launches. */
#pragma once

#include "kernels/cpu/clock.h"
#include "runtime/dispatch/op.h"

typedef struct gr_event {
    const char *name;      /* the kernel's */
    char shapes[72];       /* of its first operands */
    double start, seconds; /* from the beginning of the profile */
    double arithmetic;     /* floating-point operations, or 0 for an op that does not count them */
    double bytes;          /* in its operands */
} gr_event;

typedef struct gr_profile {
    gr_event *events;
    int count;
    bool truncated; /* there were more launches than it could hold */
    double seconds;
} gr_profile;

bool gr_profiling(void);
void gr_profile_begin(void);
/* The caller frees the events. */
gr_profile gr_profile_end(void);

/* Notes a launch that began at `start` and has just finished. */
void gr_profile_launch(const gr_op *op, const gr_launch *launch, double start);
