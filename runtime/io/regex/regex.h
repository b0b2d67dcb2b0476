/* What the module of Unicode regular expressions offers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct gr_regex {
    /* Cuts the UTF-8 text from byte `first` up to byte `end` into successive matches of a pattern,
     * which must leave no gap. Writes where each ends, and returns how many there are. */
    size_t (*split)(const void *pattern, const char *text, size_t first, size_t end,
                    uint32_t *ends);
    /* NULL on failure. */
    void *(*compile)(const char *source);
    void (*free)(void *pattern);
} gr_regex;
