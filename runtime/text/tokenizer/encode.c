/* The way from a text to its tokens.
 *
 * Each piece goes through all the later steps before the next piece is cut, so no list of words is
 * ever built, and each step needs only one buffer. */
#include "runtime/text/tokenizer/internal.h"

enum { BYTE_LEVEL_SPACE = 0x120 };

/* ---- Emitting tokens ---- */

static bool is_blank(piece text, size_t at) {
    int32_t code = character_at(text, at);
    return code == BYTE_LEVEL_SPACE || is_white_space(code);
}

/* Takes a character off the range for each blank at either end of the token's spelling. */
static gr_text_range trimmed(const job *work, gr_text_range range, piece spelling) {
    piece text = {work->request.text, work->request.length};
    size_t leading = 0;
    for (size_t at = 0; at < spelling.length && is_blank(spelling, at);) {
        at = next_character(spelling, at);
        leading++;
    }
    bool is_first = work->tokens.bytes == 0 || range.start == 0;
    if (is_first && work->request.keep_prefix_space && leading == 1) leading = 0;
    for (; leading > 0 && range.start < range.end; leading--)
        range.start = (uint32_t)next_character(text, range.start);
    for (size_t at = spelling.length; at > 0 && range.start < range.end;) {
        at = previous_character(spelling, at);
        if (!is_blank(spelling, at)) break;
        range.end = (uint32_t)previous_character(text, range.end);
    }
    return range;
}

void emit(job *work, int id, piece word, size_t start, size_t end) {
    gr_token token = {(uint32_t)id};
    if (work->request.offsets) {
        /* BPE may count the bytes of a prefix or a suffix, which the word does not have. */
        if (end > word.length) end = word.length;
        if (start >= end) start = end - 1;
        token.range = (gr_text_range){word.origins[start].start, word.origins[end - 1].end};
        const gr_tokenizer *self = work->tokenizer;
        piece spelling = entry_of(self, id)->added ? slice(word, start, end) : text_of(self, id);
        if (work->request.trim_offsets) token.range = trimmed(work, token.range, spelling);
    }
    array_append(&work->tokens, &token, sizeof token);
}

void emit_unknown(job *work, piece word, size_t start, size_t end) {
    int id = work->tokenizer->model.unknown;
    if (id != NO_ID) emit(work, id, word, start, end);
    else
        gr_fail("the vocabulary has no token for \"%.*s\", and no unknown token",
                (int)(end - start < 40 ? end - start : 40), word.bytes + start);
}

static void encode_whole_word(job *work, piece word) {
    int id = model_id(work->tokenizer, word.bytes, word.length);
    if (may_emit(work, id)) emit(work, id, word, 0, word.length);
    else emit_unknown(work, word, 0, word.length);
}

/* ---- Pre-tokenizing ---- */

static void pre_tokenize_from(job *work, int position, piece text);

/* A split sees its text as a row of parts, each a match or a gap. It holds back the latest, in case
 * the next one joins it. */
typedef struct splitter {
    int position;
    piece text;
    size_t start, end;
    bool has_part, is_match;
} splitter;

static const gr_text_step *settings_at(const job *work, int position) {
    return &work->tokenizer->steps[GR_PRE_TOKENIZER][position].settings;
}

static void pass_on(job *work, const splitter *held) {
    if (!(held->is_match && settings_at(work, held->position)->behavior == GR_SPLIT_REMOVED))
        pre_tokenize_from(work, held->position + 1, slice(held->text, held->start, held->end));
}

static bool joins(gr_split_behavior behavior, bool previous_is_match, bool is_match) {
    switch (behavior) {
    case GR_SPLIT_CONTIGUOUS: return is_match == previous_is_match;
    case GR_SPLIT_MERGED_WITH_PREVIOUS: return is_match && !previous_is_match;
    case GR_SPLIT_MERGED_WITH_NEXT: return previous_is_match && !is_match;
    default: return false;
    }
}

static void add_part(job *work, splitter *held, size_t end, bool is_match) {
    const gr_text_step *settings = settings_at(work, held->position);
    is_match = is_match != settings->invert;
    if (held->has_part && !joins(settings->behavior, held->is_match, is_match)) {
        pass_on(work, held);
        held->start = held->end;
    }
    held->end = end, held->is_match = is_match, held->has_part = true;
}

static void split(job *work, int position, piece text) {
    matches walk = {&work->tokenizer->steps[GR_PRE_TOKENIZER][position], text};
    splitter held = {position, text};
    while (next_match(work, &walk)) {
        if (held.end < walk.start) add_part(work, &held, walk.start, false);
        add_part(work, &held, walk.end, true);
    }
    if (held.end < text.length) add_part(work, &held, text.length, false);
    pass_on(work, &held);
}

static void pre_tokenize_from(job *work, int position, piece text) {
    static void (*const MODELS[])(job *, piece) = {[GR_MODEL_BPE] = encode_bpe,
                                                   [GR_MODEL_WORDPIECE] = encode_wordpiece,
                                                   [GR_MODEL_UNIGRAM] = encode_unigram,
                                                   [GR_MODEL_WORDLEVEL] = encode_whole_word};
    const gr_tokenizer *self = work->tokenizer;
    if (text.length == 0 || gr_failed()) return;
    if (position == self->step_count[GR_PRE_TOKENIZER]) {
        MODELS[self->model.kind](work, text);
    } else if (settings_at(work, position)->kind == GR_TEXT_SPLIT) {
        split(work, position, text);
    } else {
        const step *rule = &self->steps[GR_PRE_TOKENIZER][position];
        text = rewrite(work, rule, text, &work->pre_tokenized[position]);
        pre_tokenize_from(work, position + 1, text);
    }
}

/* ---- The whole text ---- */

static void pre_tokenize(job *work, piece text) { pre_tokenize_from(work, 0, text); }

static void normalize_and_go_on(job *work, piece text) {
    split_at_added(work, &work->tokenizer->normalized_added, normalize(work, text), pre_tokenize);
}

/* Origins take eight bytes for each byte of text, so they are kept only where something reads them.
 */
static bool needs_origins(const job *work) {
    for (int i = 0; i < work->tokenizer->step_count[GR_PRE_TOKENIZER]; i++)
        if (settings_at(work, i)->first_only) return true;
    return work->request.offsets || work->request.marks;
}

static const gr_text_range *own_origins(piece text, array *space) {
    gr_text_range *origins = array_extend(space, text.length * sizeof(gr_text_range));
    for (size_t at = 0; origins && at < text.length;) {
        gr_text_range character = {(uint32_t)at, (uint32_t)next_character(text, at)};
        while (at < character.end) origins[at++] = character;
    }
    return origins;
}

int encode(gr_tokenizer *self, const gr_encode_request *request) {
    job work;
    array origins = {0};
    piece text = {request->text, request->length};
    begin_job(&work, self, *request);
    if (check_utf8(text) && needs_origins(&work)) text.origins = own_origins(text, &origins);
    if (!gr_failed()) split_at_added(&work, &self->raw_added, text, normalize_and_go_on);
    size_t count = COUNT(work.tokens, gr_token);
    if (count > INT32_MAX) gr_fail("the text has over %d tokens", INT32_MAX);
    array_free(&self->result);
    if (!gr_failed()) self->result = work.tokens, work.tokens = (array){0};
    end_job(&work);
    array_free(&origins);
    return gr_failed() ? -1 : (int)count;
}
