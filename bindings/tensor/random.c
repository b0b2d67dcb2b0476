/* The random streams, for Lua. */
#include "bindings/tensor/random.h"

#include "bindings/tensor/handles.h"
#include "runtime/core/generator.h"

int grb_random_streams(grb_state *state) {
    size_t mark = grb_begin(state);
    gr_tensor *rows = gr_random_streams();
    return grb_end(state, mark, GR_TENSORS(rows));
}

int grb_set_random_streams(grb_state *state, double id) {
    size_t mark = grb_begin(state);
    gr_set_random_streams(grb_tensor(state, id));
    return grb_end(state, mark, GRB_NOTHING);
}
