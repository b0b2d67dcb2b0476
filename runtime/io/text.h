/* Text files as UTF-8, from the encoding that is declared, and gzipped or not. */
#pragma once

#include <string.h>

#include "runtime/core/error.h"
#include "runtime/platform/interrupt.h"

/* Bytes in the pool, followed by one more that their owner may write. */
typedef struct gr_span {
    char *begin, *end;
} gr_span;

/* The bytes of a file, gzipped or not, if there are at most `most_bytes`. Here and below,
 * `has_options` says whether a message may suggest the options `max_bytes` and `encoding`. */
gr_span gr_read_unzipped(const char *path, int64_t most_bytes, bool has_options);

/* Converts from the encoding that a byte-order mark declares, or else from `encoding`, a name for
 * iconv, or else from UTF-8. The result has no byte-order mark and no zeroes. */
gr_span gr_decode_text(gr_span bytes, const char *encoding, bool has_options);

static inline bool gr_has_prefix(gr_span text, const char *prefix, size_t length) {
    return (size_t)(text.end - text.begin) >= length && memcmp(text.begin, prefix, length) == 0;
}
#define GR_STARTS(text, literal) gr_has_prefix(text, literal, sizeof(literal) - 1)

/* The length of the line end at `at`, or 0. Python on Windows is apt to write CR CR LF. */
static inline int gr_line_end(const char *at, const char *end) {
    if (*at != '\r') return *at == '\n';
    if (end - at > 1 && at[1] == '\n') return 2;
    return end - at > 2 && at[1] == '\r' && at[2] == '\n' ? 3 : 1;
}

/* For a reader's loop: false after a failure, which an interruption becomes. */
static inline bool gr_keep_reading(void) {
    if (__atomic_load_n(&gr_interrupt_requested, __ATOMIC_RELAXED) && gr_take_interrupt())
        gr_fail("interrupted");
    return !gr_failed();
}

/* For a large block that is used once, where page faults would cost as much as the work. */
void gr_prefer_huge_pages(void *block, size_t bytes);

/* How many line ends lie between two places. */
int64_t gr_count_lines(const char *begin, const char *end);
