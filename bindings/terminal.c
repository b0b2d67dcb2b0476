/* What the prompt needs of the terminal and the system. */
#include "bindings/terminal.h"

#include <stdio.h>
#include <unistd.h>

bool grb_is_terminal(void *file) { return isatty(fileno(file)); }
