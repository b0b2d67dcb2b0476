/* Starting the server and its workers, and moving bytes to and from them. */
#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/io/hdf5/module/worker.h"

/* The children of a fork share it, since each order is one message. */
static int server = -1;
static ino_t server_inode;

bool h5_send(int socket, const void *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t sent =
            send(socket, (const char *)data + done, (size_t)(bytes - done), MSG_NOSIGNAL);
        if (sent >= 0) done += sent;
        else if (errno != EINTR) return false;
    }
    return true;
}

bool h5_receive(int socket, void *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = recv(socket, (char *)data + done, (size_t)(bytes - done), 0);
        if (got > 0) done += got;
        else if (got == 0 || errno != EINTR) return false;
    }
    return true;
}

int *h5_prepare_order(h5_order *order) {
    *order = (h5_order){.part = {&order->byte, 1}};
    order->message = (struct msghdr){.msg_iov = &order->part,
                                     .msg_iovlen = 1,
                                     .msg_control = order->control,
                                     .msg_controllen = sizeof order->control};
    struct cmsghdr *header = (struct cmsghdr *)order->control;
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(2 * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    return (int *)CMSG_DATA(header);
}

/* The program lies beside this module. It leaves its work to a child and ends at once, so the host
 * has no lasting child, and may handle or ignore SIGCHLD as it likes. */
static void run_server(int socket) {
    Dl_info module;
    dladdr(&server, &module);
    char program[PATH_MAX + 32];
    snprintf(program, sizeof program, "%.*s/grain_hdf5_reader",
             (int)(strrchr(module.dli_fname, '/') - module.dli_fname), module.dli_fname);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    pid_t child;
    int error = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (!error)
        error = posix_spawn(&child, program, &actions, NULL,
                            (char *[]){program, (char *)module.dli_fname, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error) gr_fail("cannot run %s, which reads such files: %s", program, strerror(error));
    while (!error && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
}

static bool make_sockets(int type, int ends[2]) {
    return GR_REQUIRE(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) == 0, "%s",
                      strerror(errno));
}

static ino_t inode_of(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static bool start_server(void) {
    int ends[2];
    if (!make_sockets(SOCK_SEQPACKET, ends)) return false;
    run_server(ends[1]);
    close(ends[1]);
    server = ends[0];
    server_inode = inode_of(server);
    return !gr_failed();
}

static bool place_order(int socket, int descriptor) {
    /* A daemon closes all its descriptors, and the number may now be another file's. */
    if (server < 0 || inode_of(server) != server_inode) return false;
    h5_order order;
    memcpy(h5_prepare_order(&order), (int[]){socket, descriptor}, 2 * sizeof(int));
    while (sendmsg(server, &order.message, MSG_NOSIGNAL) < 0) {
        if (errno == EINTR) continue;
        close(server);
        server = -1;
        return false;
    }
    return true;
}

int h5_start_worker(int descriptor) {
    int ends[2];
    if (gr_failed() || !make_sockets(SOCK_STREAM, ends)) return -1;
    if (!place_order(ends[1], descriptor) && start_server() && !place_order(ends[1], descriptor))
        gr_fail("grain_hdf5_reader, which reads such files, did not start");
    close(ends[1]);
    if (!gr_failed()) return ends[0];
    close(ends[0]);
    return -1;
}
