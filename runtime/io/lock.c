/* Lock files. A lock belongs to the open file, so two holders in one process exclude each other. */
#include "runtime/io/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* False if its last holder has just removed it. */
static bool is_still_named(const gr_lock *lock) {
    struct stat held, named;
    return fstat(lock->file, &held) == 0 && lstat(lock->path, &named) == 0 &&
           held.st_ino == named.st_ino;
}

gr_lock_outcome gr_try_lock(gr_lock *lock) {
    lock->file = open(lock->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    lock->owner = getpid();
    bool is_new = lock->file >= 0;
    if (!GR_REQUIRE(is_new || errno == EEXIST, "cannot create a file there: %s", strerror(errno)))
        return GR_LOCK_BUSY;
    if (!is_new) lock->file = open(lock->path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (lock->file < 0) return GR_LOCK_UNSUPPORTED;
    gr_lock_outcome outcome = GR_LOCK_BUSY;
    if (fcntl(lock->file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0) {
        if (is_still_named(lock)) return is_new ? GR_LOCK_CREATED : GR_LOCK_INHERITED;
    } else if (errno != EAGAIN && errno != EACCES) {
        if (is_new) return GR_LOCK_CREATED; /* without locks, the file is its creator's */
        outcome = GR_LOCK_UNSUPPORTED;
    }
    close(lock->file);
    return outcome;
}

void gr_unlock(gr_lock *lock) {
    if (lock->owner == getpid()) unlink(lock->path);
    close(lock->file);
}
