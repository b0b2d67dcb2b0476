/* Replacing a file atomically.
 *
 * A draft's name follows from its target's, and its writer holds a lock on an empty file beside it.
 * So the next save takes over what a killed process left, and drafts never fill the disk. */
#include "runtime/io/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

/* With the host's name, since another machine that shares the folder may not see our locks. */
static unsigned long mark_for(const char *name) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    return crc32_z(crc32_z(0, (Bytef *)host, strlen(host)), (const Bytef *)name, strlen(name));
}

/* Whether this process now owns the lock file. Without locks, only its creator does. */
static bool claim(gr_replacement *r) {
    r->lock = open(r->lock_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    bool is_new = r->lock >= 0, is_ours;
    if (!GR_REQUIRE(is_new || errno == EEXIST, "cannot create a file there: %s", strerror(errno)))
        return false;
    if (!is_new) r->lock = open(r->lock_path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (r->lock < 0) return false;
    struct stat held, named;
    if (fcntl(r->lock, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0)
        is_ours = fstat(r->lock, &held) == 0 && lstat(r->lock_path, &named) == 0 &&
                  held.st_ino == named.st_ino; /* unless its last owner has just removed it */
    else is_ours = is_new && errno != EAGAIN && errno != EACCES;
    if (!is_ours) close(r->lock);
    return is_ours;
}

static void unlock(gr_replacement *r) {
    unlink(r->lock_path);
    close(r->lock);
}

/* False, with no error, if another writer has this number. */
static bool create_draft(gr_replacement *r, unsigned number, mode_t mode) {
    const char *slash = strrchr(r->target, '/');
    int folder = slash ? (int)(slash + 1 - r->target) : 0;
    unsigned long mark = mark_for(r->target + folder);
    snprintf(r->draft, sizeof r->draft, "%.*s.grain-%08lx-%u.tmp", folder, r->target, mark, number);
    snprintf(r->lock_path, sizeof r->lock_path, "%.*slock", (int)strlen(r->draft) - 3, r->draft);
    if (!claim(r)) return false;
    unlink(r->draft);
    int file = open(r->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file >= 0) return close(file), true;
    if (errno != EEXIST) gr_fail("cannot create a file there: %s", strerror(errno));
    unlock(r);
    return false;
}

bool gr_replace_begin(gr_replacement *r, const char *path) {
    if (gr_failed() ||
        !GR_REQUIRE(*path && strlen(path) < sizeof r->target, "the path is empty or too long"))
        return false;
    /* Through a symbolic link, the file that it names is the one to replace. */
    if (!realpath(path, r->target)) snprintf(r->target, sizeof r->target, "%s", path);
    struct stat old;
    bool exists = stat(r->target, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        gr_fail("%s", S_ISDIR(old.st_mode) ? "it is a folder" : "it is not a regular file");
    for (unsigned number = 0; !gr_failed(); number++)
        if (create_draft(r, number, exists ? (old.st_mode & 0777) | 0600 : 0666)) return true;
    return false;
}

/* Returns 0, or the error's number. */
static int flush(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    int error = file >= 0 && fsync(file) == 0 ? 0 : errno;
    if (file >= 0) close(file);
    return error;
}

void gr_replace_cancel(gr_replacement *r) {
    unlink(r->draft);
    unlock(r);
}

void gr_replace_end(gr_replacement *r) {
    int error = gr_failed() ? 0 : flush(r->draft);
    if (!gr_failed() && !error && rename(r->draft, r->target) != 0) error = errno;
    if (error) gr_fail("cannot write: %s", strerror(error));
    if (gr_failed()) {
        gr_replace_cancel(r);
        return;
    }
    unlock(r);
    flush(dirname(r->target)); /* makes the rename last; not every file system can */
}
