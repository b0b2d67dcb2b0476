/* The tokenizer module: a tokenizer's lifetime, and the table of what the module offers. */
#include <stdlib.h>

#include "runtime/text/tokenizer/internal.h"

static gr_tokenizer *create(void) {
    gr_tokenizer *self = calloc(1, sizeof *self);
    if (!self) gr_fail("out of memory for a tokenizer");
    return self;
}

static void destroy(gr_tokenizer *self) {
    for (int stage = 0; stage < STAGES; stage++) {
        for (int i = 0; i < self->step_count[stage]; i++) {
            step *rule = &self->steps[stage][i];
            pcre2_code_free(rule->regex);
            free(rule->literal.data);
            free(rule->text.data);
        }
    }
    for (size_t i = 0; i < COUNT(self->kept, char *); i++) free(((char **)self->kept.data)[i]);
    void *blocks[] = {self->texts.data,
                      self->tokens.data,
                      self->index.data,
                      self->merges.slots,
                      self->trie.slots,
                      self->raw_added.trie.slots,
                      self->normalized_added.trie.slots,
                      self->normalized_texts.slots,
                      self->result.data,
                      self->kept.data,
                      self};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) free(blocks[i]);
}

static int run_decoder_step(gr_tokenizer *self, int position, const char *text, size_t length) {
    job work;
    begin_job(&work, self, (gr_encode_request){text, length});
    const step *rule = &self->steps[GR_DECODER][position];
    piece result = rewrite(&work, rule, (piece){text, length}, work.normalized);
    self->result.bytes = 0;
    array_append(&self->result, result.bytes, result.length);
    end_job(&work);
    return gr_failed() ? -1 : (int)result.length;
}

static void take_result(gr_tokenizer *self, void *destination) {
    if (self->result.bytes > 0) memcpy(destination, self->result.data, self->result.bytes);
    array_free(&self->result);
}

static const char *keep(gr_tokenizer *self, const char *bytes, size_t length) {
    array copy = {0};
    if (!(array_append(&copy, bytes, length) &&
          array_append(&self->kept, &copy.data, sizeof bytes)))
        array_free(&copy);
    return copy.data;
}

static int change_case(int code_point, bool upper) {
    return upper ? utf8proc_toupper(code_point) : utf8proc_tolower(code_point);
}

GR_FOR_MODULES const gr_tokenizer_api gr_tokenizer_module = {
    .locate = locate_model,
    .create = create,
    .read_vocabulary = read_vocabulary,
    .set_model = set_model,
    .read_merges = read_merges,
    .add_step = add_step,
    .add_tokens = add_tokens,
    .destroy = destroy,
    .size = vocabulary_size,
    .token_to_id = token_to_id,
    .describe = describe_token,
    .encode = encode,
    .run_decoder_step = run_decoder_step,
    .take_result = take_result,
    .keep = keep,
    .change_case = change_case,
};
