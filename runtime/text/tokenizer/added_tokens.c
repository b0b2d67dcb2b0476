/* Added tokens, which are found whole in the text: the leftmost first, and the longest of those. */
#include "runtime/text/tokenizer/internal.h"

static void keep_normalized(gr_tokenizer *self, uint32_t id, piece text) {
    uint32_t start = (uint32_t)self->texts.bytes;
    if (!array_append(&self->texts, text.bytes, text.length)) return;
    pair_entry *place = map_insert(&self->normalized_texts, id, 0);
    if (place) place->value = (uint32_t)text.length, place->extra = start;
}

static void add_token(gr_tokenizer *self, job *work, const gr_added_token *token) {
    piece text = {token->content, strlen(token->content)};
    if (!check_utf8(text)) return;
    int id = token_to_id(self, text.bytes, text.length);
    token_entry *entry = id == NO_ID ? define_token(self, text, token->id) : entry_of(self, id);
    if (!entry) return;
    entry->added = true;
    entry->special = token->special;
    entry->lstrip = token->lstrip;
    entry->rstrip = token->rstrip;
    entry->single_word = token->single_word;

    added_set *set = token->normalized ? &self->normalized_added : &self->raw_added;
    if (token->normalized) text = normalize(work, text);
    if (text.length > LONGEST_TOKEN || self->texts.bytes > MOST_TEXT_BYTES)
        gr_fail("the added tokens are too long once they are normalized");
    if (text.length == 0 || gr_failed()) return;
    uint32_t number = (uint32_t)(entry - entry_of(self, 0));
    if (text.bytes != token->content) keep_normalized(self, number, text);
    trie_insert(&set->trie, text.bytes, text.length, number + 1);
    set->starts_with[(unsigned char)text.bytes[0]] = true;
}

int add_tokens(gr_tokenizer *self, const gr_added_token *tokens, int count) {
    gr_encode_request all = {0};
    for (int i = 0; i < count; i++) all.length += strlen(tokens[i].content);
    job work;
    begin_job(&work, self, all);
    for (int i = 0; i < count && keep_going(&work); i++) add_token(self, &work, &tokens[i]);
    end_job(&work);
    return gr_failed() ? -1 : 0;
}

static bool is_marked(const job *work, piece text, size_t at) {
    return work->request.marks && work->request.marks[text.origins[at].start] == '1';
}

/* The id of the longest token at `start`, or NO_ID. */
static int longest_at(const job *work, const added_set *set, piece text, size_t start,
                      size_t *end) {
    int best = NO_ID;
    bool has_marked = false;
    uint32_t node = 0;
    for (size_t at = start; at < text.length; at++) {
        const pair_entry *edge = trie_step(&set->trie, node, text.bytes[at]);
        if (!edge) break;
        node = edge->value;
        has_marked = has_marked || is_marked(work, text, at);
        if (edge->extra && !(has_marked && entry_of(work->tokenizer, edge->extra - 1)->special))
            best = (int)edge->extra - 1, *end = at + 1;
    }
    return best;
}

static bool touches_a_word(piece text, size_t start, size_t end) {
    return (start > 0 && is_word_character(character_at(text, previous_character(text, start)))) ||
           (end < text.length && is_word_character(character_at(text, end)));
}

static size_t start_of_space(piece text, size_t at, size_t earliest) {
    while (at > earliest && is_white_space(character_at(text, previous_character(text, at))))
        at = previous_character(text, at);
    return at > earliest ? at : earliest;
}

static size_t end_of_space(piece text, size_t at) {
    while (at < text.length && is_white_space(character_at(text, at)))
        at = next_character(text, at);
    return at;
}

void split_at_added(job *work, const added_set *set, piece text, void (*rest)(job *, piece)) {
    size_t done = 0;
    for (size_t start = 0, next; start < text.length; start = next) {
        next = start + 1;
        if (!set->starts_with[(unsigned char)text.bytes[start]]) continue;
        if (!keep_going(work)) return;
        int id = longest_at(work, set, text, start, &next);
        if (id == NO_ID) continue;
        const token_entry *token = entry_of(work->tokenizer, id);
        if (token->special && work->request.split_special_tokens) continue;
        if (token->single_word && touches_a_word(text, start, next)) continue;
        /* The search goes on from `next`, so it can find a token in space that another has taken.
         */
        size_t end = token->rstrip ? end_of_space(text, next > done ? next : done) : next;
        if (token->lstrip) start = start_of_space(text, start, done);
        if (done < start) rest(work, slice(text, done, start));
        if (start < end) emit(work, id, text, start, end);
        done = end;
    }
    if (done < text.length) rest(work, slice(text, done, text.length));
}
