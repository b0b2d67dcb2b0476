/* Failing: the thread's pending error, the poison tensor, and the words that messages share. */
#pragma once

#include "grain.h"

#define GR_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
/* For the few internals that grain's own loadable modules call. */
#define GR_FOR_MODULES __attribute__((visibility("default")))

/* Records the message unless one is pending, and returns the poison tensor. */
GR_FOR_MODULES gr_tensor *gr_fail(const char *format, ...) GR_PRINTF(1);
/* Other messages are cut at 1 KiB. This one keeps GR_LIST_IN_ERROR bytes, beside its contexts. */
enum { GR_LIST_IN_ERROR = 8192 };
void gr_fail_with_list(const char *list);
gr_tensor *gr_poison(void);
gr_tensor *gr_fail_memory(size_t bytes);
bool gr_failed_for_memory(void);
/* Puts "<context>: " before the pending message, if there is one. */
GR_FOR_MODULES void gr_error_context(const char *format, ...) GR_PRINTF(1);

/* The error for reading a tensor on GR_META. Only an op whose result's shape needs that does it. */
#define GR_NO_VALUES "the shape of its result depends on a tensor's values"

#define GR_MAPPED_VALUES                                                                           \
    "this tensor has a value for each sample of a vmap, so only ops can use it; return it from "   \
    "the mapped function first"

/* True if the condition holds. Otherwise fails, and only then evaluates the message. */
#define GR_REQUIRE(condition, ...) ((condition) || (gr_fail(__VA_ARGS__), false))

/* The number that the caller's language gives to the first axis or position: 0 unless set. */
void gr_set_index_base(int base);
/* An axis or position as the caller would write it. */
long long gr_shown(int64_t position);

/* "2x3", or "scalar". The text lasts for the next few calls: enough for one message. */
const char *gr_ints_text(gr_ints shape);
const char *gr_shape_text(const gr_tensor *x);

/* Finds the nearest name to a misspelt one: offer each candidate, then read `best`. That stays NULL
 * unless one is close: within an edit for every three letters, where case does not count. */
typedef struct gr_suggestion {
    const char *wrong, *best;
    int distance, offered;
    char names[200]; /* the first candidates, with commas between */
} gr_suggestion;
void gr_suggest(gr_suggestion *suggestion, const char *candidate);
/* Fails with "unknown <kind> 'x'", and then the nearest name, or else all of them if they are few.
 */
void gr_fail_unknown(const char *kind, const char *wrong, char quote, const gr_suggestion *nearest);
