/* What the readers of data sets call through the FFI. bridge.h gives the conventions. */
#pragma once

#include "bindings/bridge.h"

bool grb_looks_like_idx(const char *head, int size);
/* Gives a tensor that has the file's shape and dtype, but no data. */
int grb_describe_idx(grb_state *state, const char *path);
/* Gives the bytes of each named file in a tar archive or a folder. */
int grb_read_members(grb_state *state, const char *path, const char **names, int count);
/* Gives float32 samples, time x channels. */
int grb_read_audio(grb_state *state, const char *path, int *rate);

/* Lists a tree of folders, following links and leaving out hidden names. */
typedef struct grb_tree grb_tree;

/* NULL on failure. */
grb_tree *grb_open_tree(const char *root);
/* Gives 1 for a file, 2 for a folder, and 0 at the end. The path lasts until the next call.
 * Unless `deep`, it enters no folder but the root. */
int grb_next_in_tree(grb_tree *tree, bool deep, const char **path);
void grb_close_tree(grb_tree *tree);
