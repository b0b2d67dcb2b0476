/* Which handles lead to which custom nodes and hooks, so that Lua can collect cycles through them.
 */
#include <stdlib.h>

#include "bindings/tensor/handles.h"
#include "runtime/autograd/recompute.h"
#include "runtime/dispatch/node.h"
#include "runtime/plan/plan.h"

typedef struct search {
    GR_VECTOR(grb_graph_link) links;
    GR_VECTOR(gr_node *) nodes; /* each marked, in its `step`, with the first slot to reach it */
} search;

static void add_link(search *s, grb_graph_link link) {
    grb_graph_link *added = GR_APPEND(s->links);
    if (added) *added = link;
}

static void reach(search *s, gr_node *node, int slot) {
    if (!node || !(node->op || node->hooks) || node->step == (size_t)slot) return;
    if (node->step) {
        add_link(s, (grb_graph_link){slot, (int)node->step, 0});
        return;
    }
    gr_node **added = GR_APPEND(s->nodes);
    if (!added) return;
    *added = node;
    node->step = (size_t)slot;
    if (node->region)
        add_link(s, (grb_graph_link){slot, 0, (double)gr_region_attrs(node->region)->token});
    for (const gr_hook *hook = node->hooks; hook; hook = hook->next)
        add_link(s, (grb_graph_link){slot, 0, (double)hook->token});
    if (node->op == &gr_op_custom)
        add_link(s,
                 (grb_graph_link){slot, 0, (double)((const gr_custom_attrs *)node->attrs)->token});
}

grb_graph_link *grb_custom_links(grb_state *state, int *count) {
    search s = {0};
    for (int slot = 1, next = 0; slot <= state->slots; slot++) {
        const gr_tensor *x = grb_in_slot(state, slot);
        if (x) reach(&s, x->node, slot);
        for (; next < s.nodes.count; next++)
            for (int i = 0; i < s.nodes.at[next]->n_in; i++)
                reach(&s, s.nodes.at[next]->operands[i].node, slot);
    }
    for (int i = 0; i < s.nodes.count; i++) s.nodes.at[i]->step = 0;
    free(s.nodes.at);
    *count = gr_failed() ? 0 : s.links.count;
    gr_clear_error();
    return s.links.at;
}

void grb_free_links(grb_graph_link *links) { free(links); }
