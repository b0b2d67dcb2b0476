/* Timing each kernel that a thread launches. */
#include "runtime/dispatch/profile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"

enum { MOST_EVENTS = 1 << 20, SHAPES_SHOWN = 2 };

static _Thread_local gr_profile profile;
static _Thread_local int capacity;
static _Thread_local bool profiling;
static _Thread_local double began;

bool gr_profiling(void) { return profiling; }

void gr_profile_begin(void) {
    profile = (gr_profile){0};
    capacity = 0;
    profiling = true;
    began = gr_now();
}

gr_profile gr_profile_end(void) {
    profiling = false;
    profile.seconds = gr_now() - began;
    return profile;
}

static gr_event *next_event(void) {
    if (profile.count == capacity && !profile.truncated) {
        int larger = capacity ? 2 * capacity : 1024;
        gr_event *events =
            larger <= MOST_EVENTS ? realloc(profile.events, (size_t)larger * sizeof *events) : NULL;
        profile.truncated = !events;
        if (events) profile.events = events, capacity = larger;
    }
    return profile.truncated ? NULL : &profile.events[profile.count++];
}

/* An expanded axis holds one element, however long it is. */
static double bytes_in(const gr_view *x) {
    if (!x || x->is_number) return 0;
    double bytes = (double)gr_dtype_size(x->dtype);
    for (int i = 0; i < x->rank; i++)
        if (x->stride[i] != 0 || x->shape[i] == 0) bytes *= (double)x->shape[i];
    return bytes;
}

void gr_profile_launch(const gr_op *op, const gr_launch *launch, double start) {
    double end = gr_now();
    gr_event *event = next_event();
    if (!event) return;
    *event = (gr_event){launch->kernel->op, "", start - began, end - start,
                        op->arithmetic ? op->arithmetic(launch) : 0};
    for (int i = 0, shown = 0; i < launch->n_in + launch->n_out; i++) {
        const gr_view *x = i < launch->n_in ? launch->in[i] : launch->out[i - launch->n_in];
        event->bytes += bytes_in(x);
        if (!x || x->is_number || shown == SHAPES_SHOWN) continue;
        size_t used = strlen(event->shapes);
        snprintf(event->shapes + used, sizeof event->shapes - used, "%s%s", shown++ ? ", " : "",
                 gr_shape_text(&(gr_tensor){.view = *x}));
    }
}
