/* What downloads and their cache call through the FFI. bridge.h gives the conventions. It is not
 * public. */
#pragma once

#include "bindings/bridge.h"

typedef struct gr_download gr_download;

typedef struct grb_response {
    double received, expected;
    int status;
    const char *headers;
    double retry_after;
    bool was_cut_off;
} grb_response;

/* These follow runtime/io/net/download.h. `digest` is "sha256", "sha256 unzipped" or "git". */
gr_download *grb_download_begin(const char *url, const char *token, int patience, const char *file);
bool grb_download_advance(gr_download *download, grb_response *response);
int grb_download_end(gr_download *download);
int grb_checksum(const char *path, const char *digest, char hex[65]);

/* Puts `file` in the place of `path`, as a save would. */
int grb_move_into_place(const char *file, const char *path);
/* A signal may end it early. */
void grb_sleep(int milliseconds);

/* Makes `path` a symbolic link, written as `link`, to `file`; or failing that, moves `file` there.
 * It creates the folders that `path` lies in. */
int grb_link(const char *path, const char *link, const char *file);
