/* Replacing a file atomically. */
#include "runtime/io/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/core/error.h"

bool gr_replace_begin(gr_replacement *r, const char *path) {
    static atomic_uint drafts;
    if (gr_failed() ||
        !GR_REQUIRE(*path && strlen(path) < sizeof r->target, "the path is empty or too long"))
        return false;
    /* Through a symbolic link, the file that it names is the one to replace. */
    if (!realpath(path, r->target)) snprintf(r->target, sizeof r->target, "%s", path);
    struct stat old;
    bool exists = stat(r->target, &old) == 0;
    if (!GR_REQUIRE(!exists || S_ISREG(old.st_mode), "%s",
                    S_ISDIR(old.st_mode) ? "it is a folder" : "it is not a regular file"))
        return false;

    const char *slash = strrchr(r->target, '/');
    int folder_length = slash ? (int)(slash + 1 - r->target) : 0, file;
    do {
        snprintf(r->draft, sizeof r->draft, "%.*s.grain-%d-%u.tmp", folder_length, r->target,
                 (int)getpid(), drafts++);
        file = open(r->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                    exists ? (old.st_mode & 0777) | 0600 : 0666);
    } while (file < 0 && errno == EEXIST);
    if (!GR_REQUIRE(file >= 0, "cannot create a file there: %s", strerror(errno))) return false;
    close(file);
    return true;
}

/* Returns 0, or the error's number. */
static int flush(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    int error = file >= 0 && fsync(file) == 0 ? 0 : errno;
    if (file >= 0) close(file);
    return error;
}

void gr_replace_cancel(gr_replacement *r) { unlink(r->draft); }

void gr_replace_end(gr_replacement *r) {
    int error = gr_failed() ? 0 : flush(r->draft);
    if (!gr_failed() && !error && rename(r->draft, r->target) != 0) error = errno;
    if (error) gr_fail("cannot write: %s", strerror(error));
    if (gr_failed()) gr_replace_cancel(r);
    else flush(dirname(r->target)); /* makes the rename last; not every file system can */
}
