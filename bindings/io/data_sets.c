/* The files and folders that data sets come in, for Lua. */
#include "bindings/io/data_sets.h"

#include <errno.h>
#include <fts.h>
#include <string.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/tracing.h"
#include "runtime/io/audio/audio.h"
#include "runtime/io/gzip_tar.h"

bool grb_looks_like_idx(const char *head, int size) {
    return gr_looks_like_idx(head, (size_t)size);
}

int grb_describe_idx(grb_state *state, const char *path) {
    size_t mark = grb_begin(state);
    gr_tensor *x = gr_read_idx_on(path, GR_META);
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_read_audio(grb_state *state, const char *path, int *rate) {
    size_t mark = grb_begin(state);
    gr_tensor *x = gr_untraced("use files") ? gr_read_audio(path, rate) : gr_poison();
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_read_members(grb_state *state, const char *path, const char **names, int count) {
    size_t mark = grb_begin(state);
    return grb_end(state, mark,
                   gr_untraced("use files") ? gr_read_members(path, names, count) : GRB_NOTHING);
}

grb_tree *grb_open_tree(const char *root) {
    FTS *tree = fts_open((char *[]){(char *)root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree) gr_fail("%s: %s", root, strerror(errno));
    return (grb_tree *)tree;
}

int grb_next_in_tree(grb_tree *tree, bool deep, const char **path) {
    for (FTSENT *entry; (entry = fts_read((FTS *)tree));) {
        *path = entry->fts_path;
        if (entry->fts_level > FTS_ROOTLEVEL && entry->fts_name[0] == '.') {
            fts_set((FTS *)tree, entry, FTS_SKIP);
            continue;
        }
        if (!deep && entry->fts_level > FTS_ROOTLEVEL) {
            fts_set((FTS *)tree, entry, FTS_SKIP);
            if (entry->fts_info != FTS_DP) return entry->fts_info == FTS_D ? 2 : 1;
        }
        switch (entry->fts_info) {
        case FTS_DP: continue;
        case FTS_D: return 2;
        case FTS_DC: return gr_fail("%s: it links to a folder that holds it", *path), -1;
        case FTS_DNR:
        case FTS_ERR:
        case FTS_NS: return gr_fail("%s: %s", *path, strerror(entry->fts_errno)), -1;
        default: return 1;
        }
    }
    return GR_REQUIRE(errno == 0, "%s", strerror(errno)) ? 0 : -1;
}

void grb_close_tree(grb_tree *tree) { fts_close((FTS *)tree); }
