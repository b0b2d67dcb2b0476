/* Downloads and their cache, for Lua. */
#include "bindings/io/downloads.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/io/atomic_write.h"
#include "runtime/io/net/download.h"

gr_download *grb_download_begin(const char *url, const char *token, int patience,
                                const char *file) {
    return gr_download_begin(&(gr_download_request){url, token, patience, file});
}

bool grb_download_advance(gr_download *download, grb_response *response) {
    gr_response r;
    bool more = gr_download_advance(download, &r);
    *response =
        (grb_response){r.received, r.expected, r.status, r.headers, r.retry_after, r.was_cut_off};
    return more;
}

int grb_download_end(gr_download *download) {
    gr_download_end(download);
    return gr_failed() ? -1 : 0;
}

int grb_checksum(const char *path, const char *digest, char hex[65]) {
    gr_digest method = strcmp(digest, "git") == 0 ? GR_GIT_SHA1 : GR_SHA256;
    gr_checksum(path, strcmp(digest, "sha256 unzipped") == 0 ? GR_SHA256_UNZIPPED : method, hex);
    return gr_failed() ? -1 : 0;
}

int grb_move_into_place(const char *file, const char *path) {
    gr_replacement replacement;
    if (!gr_replace_begin(&replacement, path)) return -1;
    if (rename(file, replacement.draft) != 0) gr_fail("cannot write: %s", strerror(errno));
    gr_replace_end(&replacement);
    return gr_failed() ? -1 : 0;
}

void grb_sleep(int milliseconds) { poll(NULL, 0, milliseconds); }

int grb_link(const char *path, const char *link, const char *file) {
    gr_make_folders(path);
    struct stat about;
    if (lstat(path, &about) == 0 && stat(path, &about) != 0) unlink(path); /* its file has gone */
    /* Another process may get there first. Some file systems have no links. */
    if (symlink(link, path) == 0 || errno == EEXIST || rename(file, path) == 0) return 0;
    gr_fail("could not create %s: %s", path, strerror(errno));
    return -1;
}
