/* What runs in grain_hdf5_reader: the server, and the workers that it forks. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/io/hdf5/module/worker.h"

enum { PIECE_BYTES = 8 << 20 };

extern const gr_hdf5 gr_hdf5_module;
/* NOLINTNEXTLINE(clang-diagnostic-reserved-identifier) */
__attribute__((weak, visibility("default"))) void __sanitizer_set_report_path(const char *path);

typedef struct worker {
    int host, descriptor;
    gr_h5_object *root;
} worker;

/* HDF5 opens only names. A file that has none, being deleted or in memory, is mapped instead. */
static gr_h5_object *open_descriptor(int descriptor) {
    char path[32], real[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    if (realpath(path, real)) return h5_open_file(path, NULL, 0);
    void *image = fstat(descriptor, &status) == 0
                      ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0)
                      : MAP_FAILED;
    if (!GR_REQUIRE(image != MAP_FAILED, "%s", strerror(errno))) return NULL;
    return h5_open_file(NULL, image, status.st_size);
}

static gr_h5_object *open_path(worker *w, const char *path, int64_t bytes, gr_h5_opening how) {
    if (!w->root) w->root = open_descriptor(w->descriptor);
    gr_h5_object *object = w->root;
    for (const char *name = path, *next; object && name < path + bytes; name = next) {
        gr_h5_object *parent = object;
        next = name + strlen(name) + 1;
        h5_expect_work(0);
        object = h5_open(parent, name, next < path + bytes ? GR_H5_MEMBER : how);
        if (parent != w->root) h5_close(parent);
    }
    return object;
}

/* Each piece is given back once it is sent, so the two processes never both hold all the data. */
static bool send_data(int host, char *data, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += PIECE_BYTES) {
        int64_t piece = gr_min(PIECE_BYTES, bytes - at);
        if (!gr_failed() && !h5_send(host, data + at, piece)) return false;
        munmap(data + at, (size_t)piece);
    }
    return true;
}

static char *map_data(int64_t bytes) {
    if (bytes == 0) return NULL;
    void *data =
        mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return GR_REQUIRE(data != MAP_FAILED, "out of memory") ? data : NULL;
}

/* False if the host has gone. */
static bool answer(worker *w, const h5_request *request, const void *argument) {
    gr_h5_object *object = (gr_h5_object *)request->object;
    gr_h5_texts texts = {0};
    char *data = map_data(request->data_bytes);
    if (object) h5_of(object)->file->unbacked_bytes = request->unbacked_bytes;
    h5_watch();
    switch (request->verb) {
    case H5_OPEN: object = open_path(w, argument, request->bytes, request->how); break;
    case H5_CLOSE: return h5_close(object), true;
    case H5_NAMES: texts = h5_names(object, request->of_attributes); break;
    case H5_READ: h5_read(object, request->has_region ? &request->region : NULL, data); break;
    case H5_READ_ROWS:
        h5_read_rows(object, argument, request->bytes / (int64_t)sizeof(int64_t), data);
        break;
    case H5_READ_TEXTS: texts = h5_read_texts(object); break;
    case H5_VERIFY: h5_verify(object); break;
    }
    h5_stop_watching();

    h5_reply reply = {.object = h5_of(object), .text_count = texts.count};
    if (gr_failed()) snprintf(reply.error, sizeof reply.error, "%s", gr_error());
    if (object) reply.description = *h5_of(object);
    reply.unbacked_bytes = object ? h5_of(object)->file->unbacked_bytes : 0;
    reply.text_bytes = texts.count ? (int64_t)texts.ends[texts.count - 1] : 0;
    return h5_send(w->host, &reply, sizeof reply) &&
           h5_send(w->host, texts.ends, texts.count * (int64_t)sizeof(double)) &&
           h5_send(w->host, texts.bytes, reply.text_bytes) &&
           send_data(w->host, data, data ? request->data_bytes : 0);
}

static void work(worker w) {
    h5_start_watchdog(w.host);
    h5_request request;
    for (bool is_wanted = true; is_wanted && h5_receive(w.host, &request, sizeof request);) {
        gr_clear_error();
        void *argument = h5_allocate(request.bytes, 1);
        is_wanted = argument && h5_receive(w.host, argument, request.bytes) &&
                    answer(&w, &request, argument);
        free(argument);
    }
}

/* Keeps nothing of the host's in use. It ends when its socket closes, and ignores the signals that
 * go to a whole job, since the host may still need it on its way to a last checkpoint. */
static void detach_from_host(void) {
    static const int IGNORED[] = {SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < sizeof IGNORED / sizeof *IGNORED; i++) signal(IGNORED[i], SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    int nothing = open("/dev/null", O_WRONLY);
    dup2(nothing, STDOUT_FILENO);
    dup2(nothing, STDERR_FILENO);
    if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0) != 0) /* before Linux 5.9 */
        for (int descriptor = getdtablesize(); --descriptor > STDERR_FILENO;) close(descriptor);
    if (chdir("/") != 0) return;
    /* A sanitizer's report of HDF5's stray read is one more way for a worker to crash. */
    if (__sanitizer_set_report_path) __sanitizer_set_report_path("stderr");
}

/* The body of grain_hdf5_reader, whose standard input is a socket from the host. */
GR_FOR_MODULES int gr_hdf5_serve(void) {
    detach_from_host();
    if (fork() != 0) _exit(0);
    gr_hdf5_module.enter();
    H5open();
    gr_hdf5_module.leave();
    for (;;) {
        h5_order order;
        const int *given = h5_prepare_order(&order);
        if (recvmsg(STDIN_FILENO, &order.message, 0) <= 0) _exit(0);
        if (order.message.msg_flags & MSG_CTRUNC) _exit(1);
        if (fork() == 0) {
            close(STDIN_FILENO);
            gr_hdf5_module.enter();
            work((worker){given[0], given[1]});
            _exit(0);
        }
        close(given[0]);
        close(given[1]);
    }
}
