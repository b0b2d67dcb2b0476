/* The Jupyter kernel's module, for Lua. */
#include "bindings/system/jupyter.h"

#include <unistd.h>

#include "runtime/core/module.h"

const gr_zmq *grb_zmq(void) {
    return gr_module("zmq", "ZeroMQ and OpenSSL (libzmq3-dev, libssl-dev)");
}

int grb_parent_process(void) { return getppid(); }
