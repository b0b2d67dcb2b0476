/* What the Jupyter kernel needs of ZeroMQ and OpenSSL, which are in a module. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* In the order of the addresses that `open` takes. A thread of the module's serves the last. */
enum { GR_SHELL, GR_CONTROL, GR_IOPUB, GR_STDIN, GR_HEARTBEAT, GR_CHANNELS };
enum { GR_HMAC_TEXT = 65 };

typedef struct gr_channels gr_channels;

typedef struct gr_zmq {
    /* Binds a socket to each address. NULL on failure. */
    gr_channels *(*open)(const char *const *addresses);
    void (*close)(gr_channels *channels);
    /* The channel that has a request, control before shell; or -1 after the time or a signal. */
    int (*wait)(gr_channels *channels, int milliseconds);
    /* The next frame of a message that has arrived, until the next call. NULL on failure. */
    const char *(*receive)(gr_channels *channels, int channel, size_t *size, bool *more);
    void (*send)(gr_channels *channels, int channel, const char *frame, size_t size, bool more);
    /* HMAC-SHA256, in hexadecimal. */
    void (*sign)(const char *key, size_t key_size, const char *text, size_t size,
                 char hex[GR_HMAC_TEXT]);
} gr_zmq;
