/* The random streams, and the small things that Lua's own library lacks. */
#include <sys/ioctl.h>
#include <unistd.h>

#include "bindings/tensor/handles.h"
#include "kernels/cpu/clock.h"
#include "runtime/core/generator.h"

int grb_seed(grb_state *state, double seed) {
    size_t mark = grb_begin(state);
    gr_seed((uint64_t)(int64_t)seed);
    return grb_end(state, mark, GRB_NOTHING);
}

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

double grb_seconds(void) { return gr_now(); }

void grb_release_cached(void) { gr_release_cached(GR_CPU, SIZE_MAX); }

int grb_terminal_width(void) {
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
    return size.ws_col ? size.ws_col : 80;
}

const char *grb_nearest(const char *wrong, const char **candidates, int count) {
    gr_suggestion nearest = {.wrong = wrong};
    for (int i = 0; i < count; i++) gr_suggest(&nearest, candidates[i]);
    return nearest.best;
}
