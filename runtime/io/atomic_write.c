/* Replacing a file atomically.
 *
 * A draft's name follows from its target's, and its writer holds a lock on an empty file beside it.
 * So the next save takes over what a killed process left, and drafts never fill the disk. */
#include "runtime/io/atomic_write.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

enum { MAX_LINKS = 40 };

/* Up to and with the last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/* With the host's name, since another machine that shares the folder may not see our locks. */
static unsigned long mark_for(const char *name) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    return crc32_z(crc32_z(0, (Bytef *)host, strlen(host)), (const Bytef *)name, strlen(name));
}

/* A library that was writing the draft, as libzip does, may have named its own after it. */
static void remove_leftovers(const gr_replacement *r) {
    char path[sizeof r->draft];
    const char *name = r->draft + folder_length(r->draft);
    snprintf(path, sizeof path, "%.*s.", folder_length(r->draft), r->draft);
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strncmp(entry->d_name, name, strlen(name)) == 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

/* False, with no error, if another writer has this number. */
static bool create_draft(gr_replacement *r, unsigned number) {
    int folder = folder_length(r->target);
    unsigned long mark = mark_for(r->target + folder);
    snprintf(r->draft, sizeof r->draft, "%.*s.grain-%08lx-%u.tmp", folder, r->target, mark, number);
    snprintf(r->lock.path, sizeof r->lock.path, "%.*slock", (int)strlen(r->draft) - 3, r->draft);
    gr_lock_outcome outcome = gr_try_lock(&r->lock);
    if (outcome < GR_LOCK_CREATED) return false;
    if (outcome == GR_LOCK_INHERITED) remove_leftovers(r);
    unlink(r->draft);
    int file =
        open(r->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, r->old.st_mode ? 0600 : 0666);
    if (file >= 0) return close(file), true;
    if (errno != EEXIST) gr_fail("cannot create a file there: %s", strerror(errno));
    gr_unlock(&r->lock);
    return false;
}

/* Unlike realpath, this also finds a file that is yet to be made. */
static void follow_links(char path[PATH_MAX]) {
    char link[PATH_MAX];
    for (int count = 0; !gr_failed(); count++) {
        int length = (int)readlink(path, link, sizeof link);
        if (length <= 0) return;
        int kept = link[0] == '/' ? 0 : folder_length(path);
        if (GR_REQUIRE(count < MAX_LINKS && kept + length < PATH_MAX, "its links lead too far"))
            snprintf(path + kept, (size_t)(PATH_MAX - kept), "%.*s", length, link);
    }
}

gr_lock_outcome gr_lock_target(gr_lock *lock, const char *path) {
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s", path);
    follow_links(target);
    int folder = folder_length(target);
    snprintf(lock->path, sizeof lock->path, "%.*s.grain-%08lx.lock", folder, target,
             crc32_z(0, (const Bytef *)target + folder, strlen(target + folder)));
    return gr_failed() ? GR_LOCK_BUSY : gr_try_lock(lock);
}

/* A rename asks only the folder's permission, so the file's own is checked here, for root too. */
static void examine_target(gr_replacement *r) {
    if (stat(r->target, &r->old) != 0) {
        r->old = (struct stat){0};
        if (errno != ENOENT) gr_fail("cannot create a file there: %s", strerror(errno));
    } else if (!S_ISREG(r->old.st_mode)) {
        gr_fail("%s", S_ISDIR(r->old.st_mode) ? "it is a folder" : "it is not a regular file");
    } else if (!(r->old.st_mode & 0222) || faccessat(AT_FDCWD, r->target, W_OK, AT_EACCESS) != 0) {
        gr_fail("it is read-only");
    }
}

bool gr_replace_begin(gr_replacement *r, const char *path) {
    if (gr_failed() ||
        !GR_REQUIRE(*path && strlen(path) < sizeof r->target, "the path is empty or too long"))
        return false;
    snprintf(r->target, sizeof r->target, "%s", path);
    examine_target(r);
    follow_links(r->target);
    for (unsigned number = 0; !gr_failed(); number++)
        if (create_draft(r, number)) return true;
    return false;
}

/* Some network and FUSE file systems report no size at all. Root may use the reserved blocks. */
static double free_bytes(const char *path) {
    struct statvfs disk;
    if (statvfs(path, &disk) != 0 || disk.f_blocks == 0) return INFINITY;
    return (double)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * (double)disk.f_frsize;
}

bool gr_replace_check_space(gr_replacement *r, double bytes) {
    double room = free_bytes(r->draft);
    if (bytes <= room) return true;
    gr_fail("it needs at least %.0f bytes, and the disk has %.0f free: %s", bytes, room,
            strerror(ENOSPC));
    gr_replace_cancel(r);
    return false;
}

/* As far as this user and the file system allow. Another group gets only what everyone had. */
static void take_permissions(int file, const struct stat *old) {
    bool has_group =
        fchown(file, old->st_uid, old->st_gid) == 0 || fchown(file, (uid_t)-1, old->st_gid) == 0;
    mode_t mode = old->st_mode & 0777;
    fchmod(file, has_group ? mode : (mode & 0707) | (mode & 07) << 3);
}

/* Returns 0, or the error's number. `old` is the file that it will replace, if there is one. */
static int flush(const char *path, const struct stat *old) {
    int file = open(path, O_RDONLY | O_CLOEXEC | (old ? O_NOFOLLOW : 0));
    if (file < 0) return errno;
    if (old) take_permissions(file, old);
    int error = fsync(file) == 0 ? 0 : errno;
    close(file);
    return error;
}

void gr_replace_cancel(gr_replacement *r) {
    unlink(r->draft);
    gr_unlock(&r->lock);
}

void gr_replace_end(gr_replacement *r) {
    int error = gr_failed() ? 0 : flush(r->draft, r->old.st_mode ? &r->old : NULL);
    if (!gr_failed() && !error && rename(r->draft, r->target) != 0) error = errno;
    if (error) gr_fail("cannot write: %s", strerror(error));
    if (gr_failed()) {
        gr_replace_cancel(r);
        return;
    }
    gr_unlock(&r->lock);
    flush(dirname(r->target), NULL); /* makes the rename last; not every file system can */
}
