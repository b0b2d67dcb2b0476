/* The sockets of a Jupyter kernel, and the signatures of its messages. */
#include <errno.h>
#include <openssl/hmac.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <zmq.h>

#include "runtime/core/error.h"
#include "runtime/terminal/zmq.h"

struct gr_channels {
    void *context, *sockets[GR_CHANNELS];
    zmq_msg_t frame;
    pthread_t heart;
    bool is_beating;
};

/* Echoes the client's pings, even while a cell runs, until the context ends. */
static void *beat(void *socket) {
    zmq_proxy(socket, socket, NULL);
    zmq_close(socket);
    return NULL;
}

static void close_channels(gr_channels *c) {
    zmq_msg_close(&c->frame);
    for (int i = 0; i < (c->is_beating ? GR_HEARTBEAT : GR_CHANNELS); i++)
        if (c->sockets[i]) zmq_close(c->sockets[i]);
    while (c->context && zmq_ctx_term(c->context) != 0 && errno == EINTR) continue;
    if (c->is_beating) pthread_join(c->heart, NULL);
    free(c);
}

static void bind_channel(gr_channels *c, int channel, const char *address) {
    const int linger_milliseconds = 1000, unlimited = 0;
    void *socket = c->sockets[channel] =
        zmq_socket(c->context, channel == GR_IOPUB ? ZMQ_PUB : ZMQ_ROUTER);
    /* A full queue would drop messages, even the one that says that a cell has ended. */
    if (!socket || zmq_setsockopt(socket, ZMQ_SNDHWM, &unlimited, sizeof(int)) != 0 ||
        zmq_setsockopt(socket, ZMQ_LINGER, &linger_milliseconds, sizeof(int)) != 0 ||
        zmq_bind(socket, address) != 0)
        gr_fail("cannot listen on %s: %s", address, zmq_strerror(errno));
}

static gr_channels *open_channels(const char *const *addresses) {
    gr_channels *c = calloc(1, sizeof *c);
    if (!c) return gr_fail("out of memory"), NULL;
    zmq_msg_init(&c->frame);
    c->context = zmq_ctx_new();
    for (int i = 0; i < GR_CHANNELS && !gr_failed(); i++) bind_channel(c, i, addresses[i]);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals belong to the program's own threads */
    c->is_beating =
        !gr_failed() && pthread_create(&c->heart, NULL, beat, c->sockets[GR_HEARTBEAT]) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (GR_REQUIRE(c->is_beating, "cannot start a thread")) return c;
    close_channels(c);
    return NULL;
}

static int wait_for_request(gr_channels *c, int milliseconds) {
    zmq_pollitem_t items[] = {{c->sockets[GR_CONTROL], 0, ZMQ_POLLIN, 0},
                              {c->sockets[GR_SHELL], 0, ZMQ_POLLIN, 0}};
    if (zmq_poll(items, 2, milliseconds) <= 0) return -1;
    return items[0].revents ? GR_CONTROL : GR_SHELL;
}

static const char *receive_frame(gr_channels *c, int channel, size_t *size, bool *more) {
    while (zmq_msg_recv(&c->frame, c->sockets[channel], ZMQ_DONTWAIT) < 0)
        if (!GR_REQUIRE(errno == EINTR, "cannot receive: %s", zmq_strerror(errno))) return NULL;
    *size = zmq_msg_size(&c->frame);
    *more = zmq_msg_more(&c->frame);
    return *size ? zmq_msg_data(&c->frame) : "";
}

static void send_frame(gr_channels *c, int channel, const char *frame, size_t size, bool more) {
    while (zmq_send(c->sockets[channel], frame, size, more ? ZMQ_SNDMORE : 0) < 0)
        if (!GR_REQUIRE(errno == EINTR, "cannot send: %s", zmq_strerror(errno))) return;
}

static void sign(const char *key, size_t key_size, const char *text, size_t size,
                 char hex[GR_HMAC_TEXT]) {
    unsigned char digest[GR_HMAC_TEXT / 2];
    if (!GR_REQUIRE(
            HMAC(EVP_sha256(), key, (int)key_size, (const unsigned char *)text, size, digest, NULL),
            "OpenSSL cannot compute an HMAC"))
        return;
    for (size_t i = 0; i < sizeof digest; i++) snprintf(hex + 2 * i, 3, "%02x", digest[i]);
}

GR_FOR_MODULES const gr_zmq gr_zmq_module = {open_channels, close_channels, wait_for_request,
                                             receive_frame, send_frame,     sign};
