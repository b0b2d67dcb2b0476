/* Replacing a file atomically: write a temporary file (the draft) beside it, flush, rename. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "runtime/io/lock.h"

typedef struct gr_replacement {
    char target[PATH_MAX], draft[PATH_MAX + 32];
    gr_lock lock;
    struct stat old; /* the target's, or zeros if it is new */
} gr_replacement;

/* Creates the empty file `draft`, for the caller to write and close. False on failure, as for a
 * read-only target. Through symbolic links, the target is the file that they name. */
GR_FOR_MODULES bool gr_replace_begin(gr_replacement *r, const char *path);
/* Whether the disk has room for a draft of this size. If not, it fails and removes the draft. */
GR_FOR_MODULES bool gr_replace_check_space(gr_replacement *r, double bytes);
/* Puts the draft in the target's place, with its permissions; or, if an error is pending, removes
 * it. */
GR_FOR_MODULES void gr_replace_end(gr_replacement *r);
/* Removes the draft, and leaves the target as it is. */
GR_FOR_MODULES void gr_replace_cancel(gr_replacement *r);

/* For a caller that will replace a file again and again: takes a lock that stands for that file. */
gr_lock_outcome gr_lock_target(gr_lock *lock, const char *path);
