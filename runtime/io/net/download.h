/* Fetching a file, a step at a time, so that the caller can report and give up. */
#pragma once

#include <stdbool.h>

typedef enum gr_digest {
    GR_SHA256,
    GR_SHA256_UNZIPPED, /* after decompression, so that a mirror may compress differently */
    GR_GIT_SHA1         /* the name that Git gives to the content */
} gr_digest;

typedef struct gr_download_request {
    const char *url;
    const char *token; /* or NULL. No redirect carries it to another host. */
    int patience;      /* the seconds without data before it gives up */
    const char *file;  /* takes the bytes that it does not have yet. NULL asks only for headers. */
} gr_download_request;

typedef struct gr_response {
    double received, expected; /* bytes. `expected` is 0 while unknown. */
    int status;                /* 0 before an answer */
    const char *headers;       /* of each redirect too */
    double retry_after;        /* the seconds that the server asks for, or 0 */
    bool was_cut_off;          /* whether the connection failed, in a way that may pass */
} gr_response;

typedef struct gr_download gr_download;

/* NULL on failure. */
gr_download *gr_download_begin(const gr_download_request *request);
/* Works for at most a moment, and returns whether there is more to do. It never fails. */
bool gr_download_advance(gr_download *download, gr_response *response);
/* Fails unless it all arrived. Frees the headers. */
void gr_download_end(gr_download *download);

/* A file's checksum, in hexadecimal. */
void gr_checksum(const char *path, gr_digest digest, char hex[65]);

/* Creates the folders that `path` lies in. A failure shows when the file itself is created. */
void gr_make_folders(const char *path);

/* What the network module offers. */
typedef struct gr_net {
    gr_download *(*begin)(const gr_download_request *request);
    bool (*advance)(gr_download *download, gr_response *response);
    void (*end)(gr_download *download);
    void (*checksum)(const char *path, gr_digest digest, char hex[65]);
} gr_net;
