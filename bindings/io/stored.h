/* Parts of files, and tensors that are still in them, for the FFI. bridge.h gives the conventions.
 * It is not public. */
#pragma once

#include "bindings/bridge.h"

/* These two follow runtime/io/byte_range.h and runtime/io/stored_tensor.h. */
typedef struct grb_byte_range {
    double offset, size, deflated_size, crc;
} grb_byte_range;

typedef struct grb_stored {
    const char *type; /* as safetensors names it */
    bool big_endian;
    int rank;
    double shape[GR_MAX_RANK], strides[GR_MAX_RANK], first;
} grb_stored;

/* What tells a file from one that has replaced it, or from itself after a write. */
typedef struct grb_stamp {
    double size, inode, seconds, nanoseconds;
} grb_stamp;

/* False, with no error, if nothing is there. It does not open the file, so a pipe cannot block. */
bool grb_stamp_of(const char *path, grb_stamp *stamp);

/* These two fail unless the file still has the stamp. */
int grb_read_range(const char *path, const grb_stamp *stamp, const grb_byte_range *range,
                   char *bytes);
int grb_read_stored(grb_state *state, const char *path, const grb_stamp *stamp,
                    const grb_byte_range *range, const grb_stored *stored, double target);
int grb_view_stored(grb_state *state, double elements, const grb_stored *stored);
/* A row-major tensor like another, whose memory is left as it was: the caller must fill it all. */
int grb_new_target(grb_state *state, double like);

/* Two results: the members' names, as bytes with a zero after each; and a float64 row for each
 * member, laid out as a grb_byte_range. */
int grb_zip_members(grb_state *state, const char *path, const char **names,
                    const grb_byte_range **ranges, int *count);
