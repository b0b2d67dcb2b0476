/* Which context a thread uses, and what it frees when it exits. */
#include "runtime/core/context.h"

#include <pthread.h>
#include <stdlib.h>

#include "runtime/core/pool.h"

static _Thread_local struct { gr_context *lent, own; } contexts = {.own = GR_NEW_CONTEXT};

gr_context *gr_current_context(void) { return contexts.lent ? contexts.lent : &contexts.own; }

void gr_lend_context(gr_context *context) { contexts.lent = context; }

void gr_end_context(gr_context *context) {
    for (gr_device device = 0; device < GR_DEVICE_COUNT; device++) {
        gr_release(context->generators[device]);
        context->generators[device] = NULL;
    }
    gr_release(context->chosen_generator);
    context->chosen_generator = NULL;
    free(context->freed_tokens);
    context->freed_tokens = NULL;
    context->freed_count = context->freed_capacity = 0;
    context->has_ended = true;
}

static pthread_key_t exit_key;
static bool has_exit_key;

static void tidy(void *own) {
    gr_pool_free();
    gr_end_context(own);
}

__attribute__((constructor)) static void make_exit_key(void) {
    has_exit_key = pthread_key_create(&exit_key, tidy) == 0;
}

void gr_free_at_thread_exit(void) {
    if (has_exit_key) pthread_setspecific(exit_key, &contexts.own);
}

bool gr_set_anomaly_mode(bool on) {
    gr_context *context = gr_current_context();
    bool was = context->detects_anomalies;
    context->detects_anomalies = on;
    return was;
}

void gr_report_freed_token(gr_context *c, int64_t token) {
    if (!c->has_ended &&
        gr_reserve(&c->freed_tokens, &c->freed_capacity, c->freed_count + 1, sizeof(int64_t)))
        c->freed_tokens[c->freed_count++] = token;
}
