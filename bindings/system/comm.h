/* Communication between ranks, for the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"

int grb_rank(void);
int grb_ranks(void);
int grb_open_world(grb_state *state, bool divide_threads);

/* `reduce_op` is a gr_reduce_op. */
int grb_all_reduce(grb_state *state, double id, int reduce_op, bool averages);
int grb_broadcast(grb_state *state, double id, int root);
int grb_all_gather(grb_state *state, double id);
int grb_barrier(grb_state *state);
/* Gathers `length` bytes from each rank. */
int grb_gather_bytes(grb_state *state, const char *own, double length, char *all);

typedef struct gr_buckets gr_buckets;

int grb_new_buckets(grb_state *state, const double *ids, int count, gr_buckets **made);
void grb_free_buckets(gr_buckets *buckets);
void grb_watch_buckets(gr_buckets *buckets);
int grb_flush_buckets(grb_state *state, gr_buckets *buckets);
int grb_finish_buckets(grb_state *state, gr_buckets *buckets);

/* Sends standard output nowhere, or back to where it went. */
void grb_mute_output(bool muted);
