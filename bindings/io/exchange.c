/* Other tools' files, for Lua. */
#include "bindings/io/exchange.h"

#include <stdlib.h>

#include "bindings/tensor/handles.h"
#include "runtime/core/tracing.h"
#include "runtime/io/exchange.h"
#include "runtime/io/stream.h"
#include "runtime/io/t7/t7.h"

static const struct {
    gr_named_tensors (*read)(const char *path, gr_read_request request);
    void (*write)(const char *path, gr_named_tensors content, const gr_note *notes);
} FORMATS[] = {[GRB_SAFETENSORS] = {gr_read_safetensors, gr_write_safetensors},
               [GRB_NPY] = {gr_read_npy, gr_write_npy},
               [GRB_NPZ] = {gr_read_npz, gr_write_npz}};

/* What Lua reads after the call's pool has ended. */
static _Thread_local struct last {
    char *texts;
    grb_t7_token *tokens;
    size_t text_bytes, text_capacity, token_capacity;
} last;

void grb_forget_exchange(void) {
    free(last.texts);
    free(last.tokens);
    last = (struct last){0};
}

/* Keeps the text and the zero after it, and returns its place. */
static size_t keep_text(const char *text, size_t length) {
    size_t place = last.text_bytes;
    if (!gr_reserve(&last.texts, &last.text_capacity, place + length + 1, 1)) return 0;
    memcpy(last.texts + place, text, length + 1);
    last.text_bytes += length + 1;
    return place;
}

static size_t begin(grb_state *state) {
    size_t mark = grb_begin(state);
    grb_forget_exchange();
    gr_untraced("use files");
    return mark;
}

int grb_exchange_read(grb_state *state, grb_exchange_format format, const char *path,
                      const char *only, bool with_data, const char **texts, int *note_count) {
    size_t mark = begin(state);
    gr_note *notes = NULL;
    gr_named_tensors content =
        FORMATS[format].read(path, (gr_read_request){with_data ? GR_CPU : GR_META, only, &notes});
    for (int i = 0; i < content.count; i++) keep_text(content.names[i], strlen(content.names[i]));
    for (*note_count = 0; notes; notes = notes->next, ++*note_count) {
        keep_text(notes->key, strlen(notes->key));
        keep_text(notes->text, strlen(notes->text));
    }
    *texts = last.texts;
    return grb_end(state, mark, (gr_tensors){content.count, content.tensors});
}

static const char *next_text(const char **texts) {
    const char *text = *texts;
    *texts += strlen(text) + 1;
    return text;
}

int grb_exchange_write(grb_state *state, grb_exchange_format format, const char *path,
                       const char *texts, const double *ids, int count, int note_count) {
    size_t mark = begin(state);
    gr_named_tensors content = {0};
    for (int i = 0; i < count; i++)
        gr_add_named(&content, next_text(&texts), grb_tensor(state, ids[i]));
    gr_note *notes = NULL, **end = &notes;
    for (int i = 0; i < note_count && !gr_failed(); i++) {
        const char *key = next_text(&texts);
        gr_add_note(end, key, next_text(&texts));
        if (*end) end = &(*end)->next;
    }
    FORMATS[format].write(path, content, notes);
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_read_t7(grb_state *state, const char *path, bool with_data, grb_t7 *t7) {
    size_t mark = begin(state);
    gr_t7 file = gr_read_t7(path, with_data ? GR_CPU : GR_META);
    gr_reserve(&last.tokens, &last.token_capacity, (size_t)file.token_count, sizeof *last.tokens);
    for (int i = 0; i < file.token_count && !gr_failed(); i++) {
        gr_t7_token token = file.tokens[i];
        last.tokens[i] = (grb_t7_token){token.kind, token.number, -1};
        if (!token.text) continue;
        size_t length = token.kind == GR_T7_STRING ? (size_t)token.number : strlen(token.text);
        last.tokens[i].text = (double)keep_text(token.text, length);
    }
    *t7 = (grb_t7){file.token_count, last.tokens, last.texts};
    return grb_end(state, mark, file.tensors);
}
