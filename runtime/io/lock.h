/* Lock files: empty files that one process at a time holds, and that a killed one leaves free. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "runtime/core/error.h"

typedef struct gr_lock {
    char path[PATH_MAX + 40];
    int file;
    pid_t owner; /* the child of a fork leaves the file to it */
} gr_lock;

typedef enum gr_lock_outcome {
    GR_LOCK_BUSY,        /* also when the file cannot be created, which is an error */
    GR_LOCK_UNSUPPORTED, /* the file exists, but its permissions or file system allow no lock */
    GR_LOCK_CREATED,
    GR_LOCK_INHERITED /* from a process that ended without removing it */
} gr_lock_outcome;

/* Takes the lock at `lock->path` without waiting. The last two outcomes need gr_unlock. */
gr_lock_outcome gr_try_lock(gr_lock *lock);
/* Removes the file. */
void gr_unlock(gr_lock *lock);
