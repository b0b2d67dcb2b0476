/* Fetching a file of known content, through the network module. */
#include "runtime/io/net/download.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/core/error.h"
#include "runtime/core/module.h"
#include "runtime/io/atomic_write.h"

struct gr_download {
    const gr_net *net;
    gr_connection *connection;
    bool has_file;
    gr_replacement file;
    gr_digest digest;
    char checksum[65];
};

void gr_make_folders(const char *path) {
    char folder[PATH_MAX];
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0777);
    }
}

gr_download *gr_download_begin(const gr_download_request *request) {
    const gr_net *net = gr_module("net", "libcurl and OpenSSL (libcurl4-openssl-dev, libssl-dev)");
    gr_download *d = net ? calloc(1, sizeof *d) : NULL;
    if (!GR_REQUIRE(d, "out of memory")) return NULL;
    d->net = net;
    if (request->path) {
        gr_make_folders(request->path);
        d->has_file = gr_replace_begin(&d->file, request->path);
        d->digest = request->digest;
        snprintf(d->checksum, sizeof d->checksum, "%s", request->checksum);
    }
    if (!gr_failed()) d->connection = net->open(request, d->has_file ? d->file.draft : NULL);
    if (d->connection) return d;
    gr_download_end(d);
    return NULL;
}

bool gr_download_advance(gr_download *d, gr_response *response) {
    return d->net->advance(d->connection, response);
}

void gr_download_end(gr_download *d) {
    if (d->connection) d->net->close(d->connection);
    if (d->has_file) {
        char found[65] = "";
        if (!gr_failed()) d->net->checksum(d->file.draft, d->digest, found);
        if (strcmp(found, d->checksum) != 0)
            gr_fail("its checksum is %s, not %s", found, d->checksum);
        gr_replace_end(&d->file);
    }
    free(d);
}
