/* The thread's pending error, and the words that messages share. */
#include "runtime/core/error.h"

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
    char message[MESSAGE_SIZE];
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
    gr_printable(state.message, sizeof state.message, text, strlen(text));
}

gr_tensor *gr_fail(const char *format, ...) {
    if (!state.pending) {
        char text[MESSAGE_SIZE];
        va_list args;
        va_start(args, format);
        vsnprintf(text, sizeof text, format, args);
        va_end(args);
        set_message(text);
        state.pending = true;
    }
    return gr_poison();
}

gr_tensor *gr_fail_memory(size_t bytes) {
    if (!state.pending) state.for_memory = true;
    return gr_fail("out of memory: could not allocate %zu bytes", bytes);
}

void gr_error_context(const char *format, ...) {
    if (!state.pending) return;
    char joined[2 * MESSAGE_SIZE + 2];
    va_list args;
    va_start(args, format);
    vsnprintf(joined, MESSAGE_SIZE, format, args);
    va_end(args);
    snprintf(joined + strlen(joined), MESSAGE_SIZE + 2, ": %s", state.message);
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

/* Levenshtein's distance, a row at a time, over the first LONGEST_NAME bytes of each. */
static int edit_distance(const char *a, const char *b) {
    int row[LONGEST_NAME + 1], width = (int)strnlen(b, LONGEST_NAME);
    for (int j = 0; j <= width; j++) row[j] = j;
    for (int i = 0; i < LONGEST_NAME && a[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= width; j++) {
            int replaced = diagonal + (a[i] != b[j - 1]);
            diagonal = row[j];
            row[j] = (int)gr_min(replaced, gr_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

void gr_suggest(gr_suggestion *suggestion, const char *candidate) {
    int distance = edit_distance(suggestion->wrong, candidate);
    if (suggestion->best && distance >= suggestion->distance) return;
    suggestion->best = candidate;
    suggestion->distance = distance;
}
