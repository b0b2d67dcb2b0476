/* Byte-pair encoding of one word: of all neighbouring tokens, the pair of lowest rank merges first.
 *
 * The tokens form a linked list, and the possible merges wait in a heap. So a word of n characters
 * takes n log n steps, however long it is. */
#include "runtime/text/tokenizer/internal.h"

enum { NONE = -1 };

typedef struct symbol {
    int32_t id; /* NO_ID once it has merged into the one before */
    int32_t previous, next;
    uint32_t length;
} symbol;

bool add_merge(gr_tokenizer *self, piece left, piece right, uint32_t rank) {
    int first = model_id(self, left.bytes, left.length);
    int second = model_id(self, right.bytes, right.length), merged = NO_ID;
    size_t prefix = strlen(self->prefix);
    if (first != NO_ID && second != NO_ID && right.length >= prefix) {
        char both[2 * LONGEST_TOKEN];
        memcpy(both, left.bytes, left.length);
        memcpy(both + left.length, right.bytes + prefix, right.length - prefix);
        merged = model_id(self, both, left.length + right.length - prefix);
    }
    if (merged == NO_ID)
        return gr_fail("merge %u, \"%.*s %.*s\", is not two tokens that make a third", rank,
                       (int)(left.length < 40 ? left.length : 40), left.bytes,
                       (int)(right.length < 40 ? right.length : 40), right.bytes),
               false;
    pair_entry *entry = map_insert(&self->merges, (uint32_t)first, (uint32_t)second);
    if (entry) entry->value = rank, entry->extra = (uint32_t)merged;
    return entry;
}

/* ---- The word's characters ---- */

static void add_symbol(array *symbols, int id, size_t length) {
    int32_t position = (int32_t)COUNT(*symbols, symbol);
    symbol added = {id, position - 1, position + 1, (uint32_t)length};
    array_append(symbols, &added, sizeof added);
}

/* A character that has no token is dropped if the model has no unknown token either. */
static void list_symbols(job *work, piece word, array *symbols) {
    const gr_tokenizer *self = work->tokenizer;
    size_t unknown_bytes = 0;
    for (size_t at = 0, end; at < word.length && !gr_failed(); at = end) {
        end = next_character(word, at);
        char spelling[2 * LONGEST_AFFIX + 8], *next = spelling;
        if (at > 0 && *self->prefix) next = stpcpy(next, self->prefix);
        next = mempcpy(next, word.bytes + at, end - at);
        if (end == word.length && *self->suffix) next = stpcpy(next, self->suffix);
        piece character = {spelling, (size_t)(next - spelling)};
        int id = model_id(self, character.bytes, character.length);
        if (id == NO_ID && has_byte_tokens(self, character)) {
            for (size_t i = 0; i < character.length; i++)
                add_symbol(symbols, self->byte_ids[(unsigned char)spelling[i]], 1);
            continue;
        }
        if (unknown_bytes > 0 && (id != NO_ID || !self->model.fuse_unk)) {
            add_symbol(symbols, self->model.unknown, unknown_bytes);
            unknown_bytes = 0;
        }
        if (id != NO_ID) add_symbol(symbols, id, end - at);
        else if (self->model.unknown != NO_ID) unknown_bytes += end - at;
    }
    if (unknown_bytes > 0) add_symbol(symbols, self->model.unknown, unknown_bytes);
}

/* ---- Merging. A key of the heap is a rank in its upper half, and a position in its lower. ---- */

static void push(array *heap, uint64_t key) {
    if (!array_extend(heap, sizeof key)) return;
    uint64_t *keys = heap->data;
    size_t place = COUNT(*heap, uint64_t) - 1;
    for (; place > 0 && keys[(place - 1) / 2] > key; place = (place - 1) / 2)
        keys[place] = keys[(place - 1) / 2];
    keys[place] = key;
}

static uint64_t pop(array *heap) {
    heap->bytes -= sizeof(uint64_t);
    size_t count = COUNT(*heap, uint64_t), place = 0;
    uint64_t *keys = heap->data, least = keys[0], last = keys[count];
    for (size_t child; (child = 2 * place + 1) < count; place = child) {
        if (child + 1 < count && keys[child + 1] < keys[child]) child++;
        if (keys[child] >= last) break;
        keys[place] = keys[child];
    }
    keys[place] = last;
    return least;
}

static const pair_entry *merge_at(const job *work, const symbol *symbols, int32_t at) {
    if (at == NONE || symbols[at].id == NO_ID || symbols[at].next == NONE) return NULL;
    const pair_entry *merge = map_find(&work->tokenizer->merges, (uint32_t)symbols[at].id,
                                       (uint32_t)symbols[symbols[at].next].id);
    return merge && may_emit(work, (int)merge->extra) ? merge : NULL;
}

static void offer(job *work, const symbol *symbols, int32_t at) {
    const pair_entry *merge = merge_at(work, symbols, at);
    if (merge) push(&work->scratch[1], (uint64_t)merge->value << 32 | (uint32_t)at);
}

static void merge_all(job *work, symbol *symbols, int32_t count) {
    work->scratch[1].bytes = 0;
    for (int32_t at = 0; at < count; at++) offer(work, symbols, at);
    while (work->scratch[1].bytes > 0) {
        uint64_t key = pop(&work->scratch[1]);
        int32_t at = (int32_t)(key & UINT32_MAX);
        const pair_entry *merge = merge_at(work, symbols, at);
        if (!merge || merge->value != key >> 32) continue; /* one of the two has since merged */
        if (!keep_going(work)) return;
        symbol *left = &symbols[at], *right = &symbols[left->next];
        *left = (symbol){(int32_t)merge->extra, left->previous, right->next,
                         left->length + right->length};
        right->id = NO_ID;
        if (left->next != NONE) symbols[left->next].previous = at;
        offer(work, symbols, left->previous);
        offer(work, symbols, at);
    }
}

void encode_bpe(job *work, piece word) {
    const gr_tokenizer *self = work->tokenizer;
    int whole = self->model.ignore_merges ? model_id(self, word.bytes, word.length) : NO_ID;
    if (may_emit(work, whole)) {
        emit(work, whole, word, 0, word.length);
        return;
    }
    work->scratch[0].bytes = 0;
    list_symbols(work, word, &work->scratch[0]);
    symbol *symbols = work->scratch[0].data;
    size_t count = COUNT(work->scratch[0], symbol), start = 0;
    if (count == 0 || !GR_REQUIRE(count < INT32_MAX, "a word is too long")) return;
    symbols[count - 1].next = NONE;
    merge_all(work, symbols, (int32_t)count);
    for (int32_t at = 0; at != NONE; at = symbols[at].next) {
        emit(work, symbols[at].id, word, start, start + symbols[at].length);
        start += symbols[at].length;
    }
}
