/* WordPiece: a word is its longest known prefix, and then the longest known continuations of that.
 * A word that is too long, or that cannot be finished, is one unknown token. */
#include "runtime/text/tokenizer/internal.h"

/* The id of the longest token at `start`, or NO_ID. */
static int longest_at(const job *work, piece word, size_t start, size_t *end) {
    const gr_tokenizer *self = work->tokenizer;
    uint32_t node = 0;
    for (const char *at = start > 0 ? self->prefix : ""; *at; at++) {
        const pair_entry *edge = trie_step(&self->trie, node, *at);
        if (!edge) return NO_ID;
        node = edge->value;
    }
    int best = NO_ID;
    for (size_t at = start; at < word.length; at++) {
        const pair_entry *edge = trie_step(&self->trie, node, word.bytes[at]);
        if (!edge) break;
        node = edge->value;
        if (may_emit(work, (int)edge->extra - 1)) best = (int)edge->extra - 1, *end = at + 1;
    }
    return best;
}

void encode_wordpiece(job *work, piece word) {
    size_t characters = 0, earlier = work->tokens.bytes;
    for (size_t at = 0; at < word.length; at = next_character(word, at)) characters++;
    bool is_known = (double)characters <= work->tokenizer->model.max_input_chars_per_word;
    for (size_t at = 0, end = 0; is_known && at < word.length && keep_going(work); at = end) {
        int id = longest_at(work, word, at, &end);
        is_known = id != NO_ID;
        if (is_known) emit(work, id, word, at, end);
    }
    if (is_known) return;
    work->tokens.bytes = earlier;
    emit_unknown(work, word, 0, word.length);
}
