/* Files as data sets are published: gzipped, in tar archives, and in the IDX format. */
#pragma once

#include "runtime/io/stream.h"

/* A file, gzipped or not. For one that is, the source's size is only the most that it could hold.
 * False on failure. Otherwise the source needs gr_close_gzip. */
bool gr_open_gzip(gr_source *source, const char *path);
/* Whether nothing is left. Reaching the end verifies gzip's checksum. */
bool gr_gzip_has_ended(gr_source *source);
void gr_close_gzip(gr_source *source);

/* The bytes of each named file in a folder, or at any depth in a tar archive, gzipped or not. */
gr_tensors gr_read_members(const char *path, const char *const *names, int count);

/* As gr_read_idx. On GR_META it reads only the header. */
gr_tensor *gr_read_idx_on(const char *path, gr_device device);
/* From the first bytes of a file, gzipped or not. */
bool gr_looks_like_idx(const char *head, size_t size);
