/* The vocabulary: tokens by id and by text, and the tables that each model derives from them. */
#include <math.h>
#include <stdio.h>

#include "runtime/text/tokenizer/internal.h"

enum { LEAST_SLOTS = 1024, QUOTED = 40, UNKNOWN_PENALTY = 10 };

int vocabulary_size(const gr_tokenizer *self) { return (int)COUNT(self->tokens, token_entry); }

static bool exists(const gr_tokenizer *self, int id) {
    return id >= 0 && id < vocabulary_size(self) &&
           (entry_of(self, id)->in_model || entry_of(self, id)->added);
}

/* The text's slot, or the empty one where it would go. */
static uint32_t *slot_of(const gr_tokenizer *self, const array *index, piece text) {
    for (size_t i = hash_bytes(text.bytes, text.length);; i++) {
        uint32_t *slot = (uint32_t *)index->data + (i & (COUNT(*index, uint32_t) - 1));
        if (!*slot) return slot;
        piece other = text_of(self, *slot - 1);
        if (other.length == text.length && !memcmp(other.bytes, text.bytes, text.length))
            return slot;
    }
}

static bool grow_index(gr_tokenizer *self) {
    size_t slots = COUNT(self->index, uint32_t);
    array larger = {0};
    if (!array_extend(&larger, (slots ? 4 * slots : LEAST_SLOTS) * sizeof(uint32_t))) return false;
    memset(larger.data, 0, larger.bytes);
    for (size_t i = 0; i < slots; i++) {
        uint32_t stored = ((const uint32_t *)self->index.data)[i];
        if (stored) *slot_of(self, &larger, text_of(self, stored - 1)) = stored;
    }
    array_free(&self->index);
    self->index = larger;
    return true;
}

static int quoted_length(piece text) { return text.length < QUOTED ? (int)text.length : QUOTED; }

static bool check_token(const gr_tokenizer *self, piece text, double id) {
    if (!(id >= 0 && id < MOST_IDS && id == floor(id)))
        gr_fail("the id of \"%.*s\" must be a whole number from 0 to %d, not %.15g",
                quoted_length(text), text.bytes, MOST_IDS - 1, id);
    else if (text.length > LONGEST_TOKEN)
        gr_fail("token %.0f is longer than %d bytes", id, LONGEST_TOKEN);
    else if (self->texts.bytes + text.length > MOST_TEXT_BYTES)
        gr_fail("the tokens are longer than %d MB in all", MOST_TEXT_BYTES >> 20);
    else if (exists(self, (int)id))
        gr_fail("\"%.*s\" and \"%.*s\" both have the id %.0f",
                quoted_length(text_of(self, (int)id)), text_of(self, (int)id).bytes,
                quoted_length(text), text.bytes, id);
    return !gr_failed();
}

/* A text that is listed twice keeps its later id, though both ids decode. */
token_entry *define_token(gr_tokenizer *self, piece text, double id) {
    if (!check_token(self, text, id)) return NULL;
    size_t number = (size_t)id, start = self->texts.bytes;
    if (number >= COUNT(self->tokens, token_entry)) {
        size_t missing = (number + 1) * sizeof(token_entry) - self->tokens.bytes;
        void *added = array_extend(&self->tokens, missing);
        if (!added) return NULL;
        memset(added, 0, missing);
    }
    if (2 * self->indexed >= COUNT(self->index, uint32_t) && !grow_index(self)) return NULL;
    if (!array_append(&self->texts, text.bytes, text.length)) return NULL;
    *entry_of(self, number) = (token_entry){0, (uint32_t)start, (uint16_t)text.length};
    *slot_of(self, &self->index, text) = (uint32_t)number + 1;
    self->indexed++;
    return entry_of(self, number);
}

int token_to_id(const gr_tokenizer *self, const char *text, size_t length) {
    if (self->indexed == 0 || length > LONGEST_TOKEN) return NO_ID;
    return (int)*slot_of(self, &self->index, (piece){text, length}) - 1;
}

int model_id(const gr_tokenizer *self, const char *text, size_t length) {
    int id = token_to_id(self, text, length);
    return id != NO_ID && entry_of(self, id)->in_model ? id : NO_ID;
}

void describe_token(const gr_tokenizer *self, int id, bool for_decoding, gr_token_info *info) {
    *info = (gr_token_info){NULL};
    if (!exists(self, id)) return;
    const token_entry *entry = entry_of(self, id);
    *info = (gr_token_info){text_of(self, id).bytes, entry->length, entry->added, entry->special};
    const pair_entry *other = for_decoding ? map_find(&self->normalized_texts, id, 0) : NULL;
    if (!other) return;
    info->text = (const char *)self->texts.data + other->extra;
    info->length = (int)other->value;
}

bool has_byte_tokens(const gr_tokenizer *self, piece text) {
    for (size_t i = 0; i < text.length; i++)
        if (self->byte_ids[(unsigned char)text.bytes[i]] == NO_ID) return false;
    return true;
}

int set_model(gr_tokenizer *self, const gr_token_model *model) {
    if (strlen(model->prefix) > LONGEST_AFFIX || strlen(model->suffix) > LONGEST_AFFIX)
        return gr_fail("a prefix or suffix is longer than %d bytes", LONGEST_AFFIX), -1;
    if (model->unknown != NO_ID && !exists(self, model->unknown))
        return gr_fail("no token has the unk_id, %d", model->unknown), -1;
    self->model = *model;
    self->model.prefix = memcpy(self->prefix, model->prefix, strlen(model->prefix) + 1);
    self->model.suffix = memcpy(self->suffix, model->suffix, strlen(model->suffix) + 1);
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        size_t length = (size_t)snprintf(name, sizeof name, "<0x%02X>", byte);
        self->byte_ids[byte] = model->byte_fallback ? model_id(self, name, length) : NO_ID;
    }
    /* There is about one merge for each token, and there are about two nodes of the trie. */
    if (model->kind == GR_MODEL_WORDLEVEL) return 0;
    if (model->kind == GR_MODEL_BPE) return map_reserve(&self->merges, self->indexed) ? 0 : -1;
    if (!map_reserve(&self->trie, 2 * self->indexed)) return -1;
    double lowest = INFINITY;
    for (int id = 0; id < vocabulary_size(self); id++) {
        piece text = text_of(self, id);
        if (!trie_insert(&self->trie, text.bytes, text.length, (uint32_t)id + 1)) return -1;
        lowest = fmin(lowest, entry_of(self, id)->score);
    }
    self->unknown_score = lowest - UNKNOWN_PENALTY;
    return 0;
}
