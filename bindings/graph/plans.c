/* Tracing and replaying, for Lua. */
#include <stdlib.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/journal.h"
#include "runtime/plan/plan.h"
#include "runtime/plan/trace.h"

bool grb_is_tracing(void) { return gr_tracing(); }

int grb_untraced(const char *action) { return gr_untraced(action) ? 0 : -1; }

int grb_trace_begin(grb_state *state, const double *arguments, int count) {
    size_t mark = grb_begin(state);
    gr_tensors given = grb_tensors(state, arguments, count);
    grb_start_capturing(state);
    return grb_end(state, mark, gr_failed() ? GRB_NOTHING : gr_trace_begin(given));
}

int grb_trace_results(grb_state *state, const double *results, int count) {
    size_t mark = grb_begin(state);
    return grb_end(state, mark, gr_trace_results(grb_tensors(state, results, count)));
}

void grb_trace_suspend(bool suspended) {
    gr_current_trace()->is_suspended = suspended && gr_current_trace()->tracer;
}

gr_plan *grb_trace_end(bool keep) {
    grb_trace_suspend(false);
    size_t mark = gr_pool_begin();
    gr_plan *plan = gr_tracing() ? gr_trace_end(keep) : NULL;
    gr_pool_end(mark);
    return plan;
}

void grb_journal_begin(void) { gr_journal_begin(); }
void grb_journal_undo(void) { gr_journal_undo(); }

void grb_free_plan(gr_plan *plan) { gr_plan_free(plan); }

void grb_share_arenas(grb_state *state, gr_plan **plans, int count) {
    size_t mark = grb_begin(state);
    gr_share_arenas(plans, count);
    grb_end(state, mark, GRB_NOTHING);
}

int grb_replay(grb_state *state, gr_plan *plan, const double *arguments, int count,
               bool rehearsal) {
    size_t mark = grb_begin(state);
    gr_tensors given = grb_tensors(state, arguments, count), results = GRB_NOTHING;
    bool matched = gr_failed() || gr_replay(plan, given, rehearsal, &results);
    int status = grb_end(state, mark, results);
    return matched ? status : GRB_MISMATCH;
}

int grb_plan_effects(grb_state *state, gr_plan *plan, const double *arguments, int count) {
    size_t mark = grb_begin(state);
    gr_tensors given = grb_tensors(state, arguments, count);
    return grb_end(state, mark, gr_failed() ? GRB_NOTHING : gr_plan_effects(plan, given));
}

char *grb_explain(const gr_plan *plan) { return gr_plan_text(plan); }

void grb_free_text(char *text) { free(text); }
