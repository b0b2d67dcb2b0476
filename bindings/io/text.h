/* Text files and escaping, for the FFI. bridge.h gives the conventions. It is not public. */
#pragma once

#include "bindings/bridge.h"

/* The one result is the file's text in UTF-8, as a uint8 vector, at whose data it points `text`.
 * `encoding` may be NULL. */
int grb_read_text(grb_state *state, const char *path, const char *encoding, double most_bytes,
                  bool has_options, const char **text);
/* As gr_printable. Four times the length, and one more, is always enough capacity. */
size_t grb_printable(char *out, size_t capacity, const char *text, size_t length);
