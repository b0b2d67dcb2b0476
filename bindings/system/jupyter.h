/* The Jupyter kernel's module, for the FFI, which calls its table directly. It is not public. */
#pragma once

#include "runtime/terminal/zmq.h"

/* NULL on failure. */
const gr_zmq *grb_zmq(void);
int grb_parent_process(void);
