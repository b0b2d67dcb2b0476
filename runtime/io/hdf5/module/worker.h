/* Reading HDF5 in another process.
 *
 * The HDF5 library trusts whatever has no checksum, and can crash or loop for ever if that is
 * damaged. So this process gives it only what grain itself writes. Everything else is read by a
 * worker, one for each open file, which answers requests on a socket. Checking a file there first
 * would not do: a stray read that one process survives may end another.
 *
 * Workers are forked from a small server, the program grain_hdf5_reader, which starts at first use
 * and ends with this process. Forking the host instead would copy the page tables of its heap,
 * inherit its threads' locks, and leave it children to wait for. */
#pragma once

#include <sys/socket.h>

#include "runtime/io/hdf5/module/hdf5_file.h"

typedef enum h5_verb {
    H5_OPEN,      /* the object's path follows */
    H5_CLOSE,     /* the only one without a reply */
    H5_NAMES,     /* the reply has texts */
    H5_READ,      /* the reply has data */
    H5_READ_ROWS, /* the rows follow, and the reply has data */
    H5_READ_TEXTS,
    H5_VERIFY
} h5_verb;

typedef struct h5_request {
    h5_verb verb;
    h5_object *object; /* in the worker */
    gr_h5_opening how;
    bool of_attributes, has_region;
    gr_region region;
    double unbacked_bytes;
    int64_t bytes;      /* that follow */
    int64_t data_bytes; /* that are wanted */
} h5_request;

/* Data follows it; or the ends of some texts, and then their bytes. */
typedef struct h5_reply {
    char error[512]; /* empty after a success */
    bool is_last;    /* the worker is ending */
    h5_object *object;
    h5_object description; /* a copy, whose pointers and identifiers mean nothing here */
    double unbacked_bytes;
    int64_t text_count, text_bytes;
} h5_reply;

/* A message to the server. It carries a socket for the new worker, and the file to read. */
typedef struct h5_order {
    struct msghdr message;
    struct iovec part;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
} h5_order;

/* ---- sockets.c ---- */

/* These three leave no error pending. The first two are false if the other side has gone. */
bool h5_send(int socket, const void *data, int64_t bytes);
bool h5_receive(int socket, void *data, int64_t bytes);
/* Returns where the two descriptors lie. */
int *h5_prepare_order(h5_order *order);
/* A socket to a new worker that reads this file; -1 on failure. */
int h5_start_worker(int descriptor);

/* ---- remote.c: the module's functions, for an object in whichever process ---- */

gr_h5_object *h5_guarded_open_file(const char *path, const char *image, int64_t size);
gr_h5_object *h5_guarded_open(gr_h5_object *parent, const char *name, gr_h5_opening how);
gr_h5_texts h5_guarded_names(gr_h5_object *object, bool of_attributes);
void h5_guarded_read(gr_h5_object *object, const gr_region *region, void *data);
void h5_guarded_read_rows(gr_h5_object *object, const int64_t *rows, int64_t count, void *data);
gr_h5_texts h5_guarded_read_texts(gr_h5_object *object);
void h5_guarded_verify(gr_h5_object *object);
void h5_guarded_close(gr_h5_object *object);

/* ---- watchdog.c ---- */

/* From now on, a crash or too much work ends this process, after a last reply on the socket. */
void h5_start_watchdog(int socket);
/* The work of a request lies between these two. */
void h5_watch(void);
void h5_stop_watching(void);
