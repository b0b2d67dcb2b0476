/* Tensors' memory, for the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"

typedef struct gr_storage gr_storage;

/* A reference to a storage, which goes to grb_unpin, and a tensor's first element in it. */
typedef struct grb_pin {
    gr_storage *storage;
    void *data;
    double bytes; /* of the storage */
} grb_pin;

/* `strides` may be NULL. `capacity` is the bytes that are known to be there, or negative. */
int grb_from_pointer(grb_state *state, void *data, double capacity, const double *shape,
                     const double *strides, int rank, const char *dtype, grb_pin *pin);
/* For a tensor on the CPU. */
int grb_pin_tensor(grb_state *state, double id, grb_pin *pin);
void grb_unpin(gr_storage *storage);
/* How many references a pinned storage has besides that one. */
double grb_other_references(const gr_storage *storage);
/* The storage of the tensor in a slot, if only its handle holds that tensor. Otherwise NULL. */
gr_storage *grb_storage_of_handle(grb_state *state, int slot);
int grb_strides(grb_state *state, double id, double *strides);

int grb_from_bytes(grb_state *state, const char *bytes, double length, const double *shape,
                   int rank, const char *dtype);

int grb_to_dlpack(grb_state *state, double id, bool versioned, void **managed);
/* `pin` may be NULL. */
int grb_from_dlpack(grb_state *state, void *managed, bool versioned, grb_pin *pin);

/* For grain_lua.h. The second leaves its result in the pool of the host's thread. */
int grb_from_host(grb_state *state, gr_tensor *x);
int grb_to_host(grb_state *state, double id, gr_tensor **x);
