/* Escaping the characters by which a file's text could steer a terminal or mislead its reader. */
#include "runtime/core/printable.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

static const struct {
    uint32_t first, last;
} ESCAPED[] = {
    {0x00, 0x1f},           /* C0 controls */
    {0x7f, 0x9f},           /* DEL and the C1 controls, of which 9B is "ESC [" */
    {0x61c, 0x61c},         /* a mark of direction */
    {0x200e, 0x200f},       /* two more */
    {0x2028, 0x202e},       /* line separators, and overrides of direction */
    {0x2066, 0x2069},       /* isolates of direction */
    {0xd800, 0xdfff},       /* surrogates */
    {0xfffe, 0xffff},       /* which XML forbids */
    {0x110000, UINT32_MAX}, /* beyond Unicode */
};

/* The bytes of the printable UTF-8 character that starts the text, or 0 if none does. */
static size_t character_size(const unsigned char *text, size_t length) {
    static const uint32_t LEAST_CODE[] = {0, 0, 0x80, 0x800, 0x10000};
    uint32_t code = text[0];
    size_t size = code < 0x80 ? 1 : code < 0xc0 ? 0 : code < 0xe0 ? 2 : code < 0xf0 ? 3 : 4;
    if (size == 0 || size > length) return 0;
    if (size > 1) code &= 0xffU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    for (size_t i = 0; i < sizeof ESCAPED / sizeof *ESCAPED; i++)
        if (code >= ESCAPED[i].first && code <= ESCAPED[i].last) return 0;
    return code >= LEAST_CODE[size] ? size : 0;
}

size_t gr_printable(char *out, size_t capacity, const char *text, size_t length) {
    size_t used = 0;
    for (size_t at = 0; at < length;) {
        size_t size = character_size((const unsigned char *)text + at, length - at);
        size_t written = size ? size : GR_ESCAPE_SIZE;
        if (used + written >= capacity) break;
        if (size) memcpy(out + used, text + at, size);
        else (void)snprintf(out + used, GR_ESCAPE_SIZE + 1, "\\%03d", (unsigned char)text[at]);
        used += written;
        at += size ? size : 1;
    }
    out[used] = '\0';
    return used;
}
