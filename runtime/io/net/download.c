/* Fetching a file, through the network module. */
#include "runtime/io/net/download.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/core/module.h"

void gr_make_folders(const char *path) {
    char folder[PATH_MAX];
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0777);
    }
}

static const gr_net *net(void) {
    return gr_module("net", "libcurl and OpenSSL (libcurl4-openssl-dev, libssl-dev)");
}

gr_download *gr_download_begin(const gr_download_request *request) {
    return net() ? net()->begin(request) : NULL;
}

bool gr_download_advance(gr_download *download, gr_response *response) {
    return net()->advance(download, response);
}

void gr_download_end(gr_download *download) { net()->end(download); }

void gr_checksum(const char *path, gr_digest digest, char hex[65]) {
    if (net()) net()->checksum(path, digest, hex);
}
