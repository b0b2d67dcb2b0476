/* Downloads and their cache, for Lua. */
#include "bindings/io/downloads.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/core/error.h"
#include "runtime/io/net/download.h"

gr_download *grb_download_begin(const char *url, const char *token, int patience, const char *path,
                                const char *checksum, const char *digest) {
    gr_download_request request = {url, token, patience, path, checksum, GR_SHA256};
    if (strcmp(digest, "sha256 unzipped") == 0) request.digest = GR_SHA256_UNZIPPED;
    if (strcmp(digest, "git") == 0) request.digest = GR_GIT_SHA1;
    return gr_download_begin(&request);
}

bool grb_download_advance(gr_download *download, grb_response *response) {
    gr_response r;
    bool more = gr_download_advance(download, &r);
    *response = (grb_response){r.received, r.expected, r.status, r.headers};
    return more;
}

int grb_download_end(gr_download *download) {
    gr_download_end(download);
    return gr_failed() ? -1 : 0;
}

int grb_link(const char *path, const char *link, const char *file) {
    gr_make_folders(path);
    struct stat about;
    if (lstat(path, &about) == 0 && stat(path, &about) != 0) unlink(path); /* its file has gone */
    /* Another process may get there first. Some file systems have no links. */
    if (symlink(link, path) == 0 || errno == EEXIST || rename(file, path) == 0) return 0;
    gr_fail("could not create %s: %s", path, strerror(errno));
    return -1;
}
