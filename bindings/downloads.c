/* Downloads, for Lua. */
#include "bindings/downloads.h"

#include "bindings/handles.h"
#include "runtime/io/download.h"

int grb_download(grb_state *state, const char *url, const char *path, const char *sha256) {
    size_t mark = grb_begin();
    gr_download(url, path, sha256);
    return grb_end(state, mark, GRB_NOTHING);
}
