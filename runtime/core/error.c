/* The thread's pending error, and the words that messages share. */
#include "runtime/core/error.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/core/context.h"
#include "runtime/core/printable.h"
#include "runtime/core/tensor.h"

enum {
    MESSAGE_SIZE = 1024,
    SHAPE_TEXT_SIZE = GR_MAX_RANK * 21,
    SHAPE_TEXTS = 4,
    LONGEST_NAME = 63
};

static _Thread_local struct {
    bool pending, for_memory;
    size_t capacity; /* how much of `message` the pending error may fill */
    char message[MESSAGE_SIZE + GR_LIST_IN_ERROR];
} state;

bool gr_failed(void) { return state.pending; }
bool gr_failed_for_memory(void) { return state.for_memory; }
const char *gr_error(void) { return state.pending ? state.message : NULL; }
void gr_clear_error(void) { state.pending = state.for_memory = false; }
void gr_set_index_base(int base) { gr_current_context()->index_base = base; }
long long gr_shown(int64_t position) {
    return position < 0 ? position : position + gr_current_context()->index_base;
}

gr_tensor *gr_poison(void) {
    static gr_tensor poison = {.dtype = GR_FLOAT32, .refs = GR_IMMORTAL};
    return &poison;
}

/* A message may quote a file, and the caller is likely to print it. */
static void set_message(const char *text) {
    gr_printable(state.message, state.capacity, text, strlen(text));
}

gr_tensor *gr_fail(const char *format, ...) {
    if (!state.pending) {
        char text[MESSAGE_SIZE];
        va_list args;
        va_start(args, format);
        vsnprintf(text, sizeof text, format, args);
        va_end(args);
        state.capacity = MESSAGE_SIZE;
        set_message(text);
        state.pending = true;
    }
    return gr_poison();
}

void gr_fail_with_list(const char *list) {
    if (state.pending) return;
    state.capacity = sizeof state.message;
    set_message(list);
    state.pending = true;
}

gr_tensor *gr_fail_memory(size_t bytes) {
    if (!state.pending) state.for_memory = true;
    return gr_fail("out of memory: could not allocate %zu bytes", bytes);
}

void gr_error_context(const char *format, ...) {
    if (!state.pending) return;
    char joined[MESSAGE_SIZE + 2 + sizeof state.message];
    va_list args;
    va_start(args, format);
    vsnprintf(joined, MESSAGE_SIZE, format, args);
    va_end(args);
    snprintf(joined + strlen(joined), 2 + sizeof state.message, ": %s", state.message);
    set_message(joined);
}

const char *gr_ints_text(gr_ints shape) {
    static _Thread_local char texts[SHAPE_TEXTS][SHAPE_TEXT_SIZE];
    static _Thread_local unsigned turn;
    if (shape.count == 0) return "scalar";
    char *text = texts[turn++ % SHAPE_TEXTS];
    for (int i = 0, used = 0; i < shape.count; i++)
        used += snprintf(text + used, (size_t)(SHAPE_TEXT_SIZE - used), "%s%lld", i ? "x" : "",
                         (long long)shape.at[i]);
    return text;
}

const char *gr_shape_text(const gr_tensor *x) { return gr_ints_text(gr_shape(x)); }

static bool differ(char a, char b) {
    return tolower((unsigned char)a) != tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours, over LONGEST_NAME bytes of each. */
static int edit_distance(const char *a, const char *b) {
    int rows[3][LONGEST_NAME + 1] = {0};
    int height = (int)strnlen(a, LONGEST_NAME), width = (int)strnlen(b, LONGEST_NAME);
    for (int i = 0; i <= height; i++) {
        int *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (int j = 0; j <= width; j++) {
            row[j] = i + j;
            if (i == 0 || j == 0) continue;
            row[j] = (int)gr_min(above[j - 1] + differ(a[i - 1], b[j - 1]),
                                 gr_min(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && !differ(a[i - 1], b[j - 2]) && !differ(a[i - 2], b[j - 1]))
                row[j] = (int)gr_min(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[height % 3][width];
}

void gr_suggest(gr_suggestion *suggestion, const char *candidate) {
    size_t used = strlen(suggestion->names);
    snprintf(suggestion->names + used, sizeof suggestion->names - used, "%s%s",
             suggestion->offered++ ? ", " : "", candidate);
    int distance = edit_distance(suggestion->wrong, candidate);
    int length = (int)gr_max((int64_t)strnlen(suggestion->wrong, LONGEST_NAME),
                             (int64_t)strnlen(candidate, LONGEST_NAME));
    if (distance > gr_max(length / 3, length > 1)) return;
    /* Between `softmax` and `Softmax`, the first letter decides. */
    distance = 2 * distance + (suggestion->wrong[0] != candidate[0]);
    if (suggestion->best && distance >= suggestion->distance) return;
    suggestion->best = candidate;
    suggestion->distance = distance;
}

void gr_fail_unknown(const char *kind, const char *wrong, char quote,
                     const gr_suggestion *nearest) {
    char hint[sizeof nearest->names + 32] = "";
    if (nearest->best)
        snprintf(hint, sizeof hint, " (did you mean %c%s%c?)", quote, nearest->best, quote);
    else if (nearest->offered == 0) snprintf(hint, sizeof hint, " (there are none)");
    else if (strlen(nearest->names) + 1 < sizeof nearest->names)
        snprintf(hint, sizeof hint, " (the choices are: %s)", nearest->names);
    gr_fail("unknown %s %c%s%c%s", kind, quote, wrong, quote, hint);
}
