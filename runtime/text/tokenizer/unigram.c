/* Unigram: of all the ways to cut a word into tokens, the one whose scores have the highest sum.
 *
 * Viterbi's algorithm finds it in one pass, by keeping the best way to reach each position. */
#include "runtime/text/tokenizer/internal.h"

typedef struct arrival {
    double score;
    int32_t id;      /* of the last token on the way */
    uint32_t length; /* of that token; 0 until the position is reached */
} arrival;

static void consider(arrival *best, size_t start, size_t end, int id, double score) {
    score += best[start].score;
    if (best[end].length == 0 || score > best[end].score)
        best[end] = (arrival){score, id, (uint32_t)(end - start)};
}

static void search_from(const job *work, piece word, size_t start, arrival *best) {
    const gr_tokenizer *self = work->tokenizer;
    size_t character_end = next_character(word, start);
    bool is_known = false;
    uint32_t node = 0;
    for (size_t at = start; at < word.length; at++) {
        const pair_entry *edge = trie_step(&self->trie, node, word.bytes[at]);
        if (!edge) break;
        node = edge->value;
        int id = (int)edge->extra - 1;
        if (!may_emit(work, id)) continue;
        consider(best, start, at + 1, id, entry_of(self, id)->score);
        is_known = is_known || at + 1 == character_end;
    }
    if (!is_known) consider(best, start, character_end, self->model.unknown, self->unknown_score);
}

/* A run of unknown characters is one token, or else its bytes. */
static void emit_run(job *work, piece word, size_t start, size_t end) {
    const gr_tokenizer *self = work->tokenizer;
    int id = model_id(self, word.bytes + start, end - start);
    if (may_emit(work, id)) emit(work, id, word, start, end);
    else if (!has_byte_tokens(self, slice(word, start, end))) emit_unknown(work, word, start, end);
    else
        for (size_t at = start; at < end; at++)
            emit(work, self->byte_ids[(unsigned char)word.bytes[at]], word, start, end);
}

void encode_unigram(job *work, piece word) {
    arrival *best = array_reset(&work->scratch[0], (word.length + 1) * sizeof(arrival));
    uint32_t *next = array_reset(&work->scratch[1], word.length * sizeof(uint32_t));
    if (!best || !next) return;
    memset(best, 0, work->scratch[0].bytes);
    for (size_t at = 0; at < word.length; at = next_character(word, at)) {
        if (!keep_going(work)) return;
        search_from(work, word, at, best);
    }
    for (size_t end = word.length; end > 0; end -= best[end].length)
        next[end - best[end].length] = (uint32_t)end;
    int unknown = work->tokenizer->model.unknown;
    for (size_t start = 0, end; start < word.length; start = end) {
        end = next[start];
        if (best[end].id != unknown) {
            emit(work, best[end].id, word, start, end);
            continue;
        }
        while (end < word.length && best[next[end]].id == unknown) end = next[end];
        emit_run(work, word, start, end);
    }
}
