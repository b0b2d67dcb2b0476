/* Questions about shapes and strides. An "order" lists axes from the outermost in memory. */
#pragma once

#include "runtime/core/tensor.h"

gr_ints gr_row_major_order(int rank);
/* Batch, the spatial axes, then channels. */
gr_ints gr_channels_last_order(int rank);
gr_ints gr_order_of(const gr_tensor *x);
/* Sets the strides of a described tensor so that it is dense in that order. */
void gr_set_order(gr_tensor *x, gr_ints order);

bool gr_is_dense_in(const gr_tensor *x, gr_ints order);
bool gr_is_contiguous(const gr_tensor *x);
bool gr_same_shape(const gr_tensor *a, const gr_tensor *b);
bool gr_has_shape(const gr_tensor *x, gr_ints shape);
/* How many elements of memory a view spans, from its first to its last, gaps included. */
int64_t gr_extent(const gr_view *x);
/* Whether two elements of `x` may share a place in memory. */
bool gr_overlaps_itself(const gr_tensor *x);
/* Whether two storages have a byte in common, as borrowed ones may. Either may be NULL. */
bool gr_storages_overlap(const gr_storage *a, const gr_storage *b);
/* Whether writing `target` element by element could change a part of `source` not yet read. */
bool gr_write_clobbers(const gr_tensor *target, const gr_tensor *source);

/* Widens `shape` to cover `x`. False, and no error, if they do not broadcast. */
bool gr_broadcast(gr_ints *shape, const gr_tensor *x);
bool gr_broadcasts_to(const gr_tensor *x, gr_ints shape);

/* These fail when the list would pass GR_MAX_RANK. */
void gr_ints_insert(gr_ints *list, int position, int64_t value);
void gr_ints_push(gr_ints *list, int64_t value);
void gr_ints_remove(gr_ints *list, int position);
