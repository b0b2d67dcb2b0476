/* Text that is safe to show on a terminal. */
#pragma once

#include <stddef.h>

/* The size of one escaped byte, such as \027. */
enum { GR_ESCAPE_SIZE = 4 };

/* Copies text, and writes a decimal escape, as Lua does, for each byte of a control character, of a
 * mark that reorders text, or of invalid UTF-8. The copy takes at most `capacity` bytes, the last
 * of them a zero. Returns its length. Copying a copy changes nothing more. */
size_t gr_printable(char *out, size_t capacity, const char *text, size_t length);
