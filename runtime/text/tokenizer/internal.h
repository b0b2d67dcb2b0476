/* What the files of the tokenizer module share. */
#ifndef GRAIN_TOKENIZER_INTERNAL_H
#define GRAIN_TOKENIZER_INTERNAL_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>
#include <utf8proc.h>

#include "runtime/core/error.h"
#include "runtime/text/tokenizer.h"
#include "runtime/text/tokenizer/containers.h"

enum {
    NO_ID = -1,
    MOST_IDS = 1 << 22,
    LONGEST_TOKEN = 4096,      /* in bytes. It bounds the work at each position of a text. */
    MOST_TEXT_BYTES = 1 << 24, /* of all the tokens together */
    LONGEST_AFFIX = 32,
    MOST_STEPS = 64, /* in a stage */
    STAGES = GR_DECODER + 1
};

/* Some text on its way through the steps. It is valid UTF-8, except in a decoder. */
typedef struct piece {
    const char *bytes;
    size_t length;
    /* For each byte, the part of the caller's text that it came from. NULL if nobody asks. */
    const gr_text_range *origins;
} piece;

/* Where a step writes a new piece. */
typedef struct rewritten {
    array bytes, origins;
} rewritten;

typedef struct step {
    gr_text_step settings; /* without its strings, which the arrays hold */
    pcre2_code *regex;
    array literal, text;
} step;

typedef struct token_entry {
    double score;
    uint32_t start; /* in the tokenizer's `texts` */
    uint16_t length;
    bool in_model : 1, added : 1, special : 1, lstrip : 1, rstrip : 1, single_word : 1;
} token_entry;

/* Tokens that are found in the text before the model sees it. */
typedef struct added_set {
    pair_map trie; /* stores id + 1 */
    bool starts_with[256];
} added_set;

struct gr_tokenizer {
    array texts, tokens; /* the bytes of all tokens, and a token_entry for each id */
    array index;         /* a hash table of id + 1, by the token's text */
    size_t indexed;

    gr_token_model model;
    char prefix[LONGEST_AFFIX + 1], suffix[LONGEST_AFFIX + 1];
    int byte_ids[256];    /* of <0x00> to <0xFF> */
    pair_map merges;      /* BPE: from two ids to the rank, from 1, and the merged id */
    pair_map trie;        /* WordPiece and Unigram: stores id + 1 */
    double unknown_score; /* Unigram */

    step steps[STAGES][MOST_STEPS];
    int step_count[STAGES];
    added_set raw_added, normalized_added;
    pair_map normalized_texts; /* from an id and 0 to a length and a start in `texts` */

    array result, kept;
};

/* The state of one call. */
typedef struct job {
    const gr_tokenizer *tokenizer;
    gr_encode_request request;
    array tokens;
    rewritten normalized[2], pre_tokenized[MOST_STEPS];
    array scratch[2]; /* for one step or one word */
    pcre2_match_data *match;
    pcre2_match_context *limits;
    size_t bytes_left; /* that the steps may still write */
    int64_t wall_second, first_cpu_second;
} job;

/* ---- Characters (unicode.c) ---- */

static inline bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

/* The position after the character at `at`. */
static inline size_t next_character(piece text, size_t at) {
    do at++;
    while (at < text.length && is_continuation(text.bytes[at]));
    return at;
}

/* The position of the character before `at`. */
static inline size_t previous_character(piece text, size_t at) {
    do at--;
    while (at > 0 && is_continuation(text.bytes[at]));
    return at;
}

static inline piece slice(piece text, size_t start, size_t end) {
    return (piece){text.bytes + start, end - start, text.origins ? text.origins + start : NULL};
}

/* Negative where the text is not UTF-8. */
int32_t character_at(piece text, size_t at);
bool check_utf8(piece text);
bool is_white_space(int32_t code);
bool is_word_character(int32_t code);
/* These two, and map_characters, list a piece's new characters with add_edit. */
void normal_form(job *work, const gr_text_step *form, piece text);
void lowercase(job *work, piece text);

/* ---- SentencePiece's map of characters (precompiled.c) ---- */

bool read_character_map(array *map, const char *base64);
void map_characters(job *work, const array *map, piece text);

/* ---- Steps (steps.c) ---- */

/* One character of a step's output. It is inserted if `change` is 1. Otherwise it replaces the next
 * character of the input, and -change more are dropped after that. */
typedef struct edit {
    int32_t code, change;
} edit;

/* Appends to the job's first scratch array. */
bool add_edit(job *work, int32_t code, int32_t change);
int add_step(gr_tokenizer *self, gr_text_stage stage, const gr_text_step *settings);
/* Runs any step but a split. The result is `text` itself, or else lies in `out`. */
piece rewrite(job *work, const step *rule, piece text, rewritten *out);
piece normalize(job *work, piece text);

/* ---- Matching (matches.c) ---- */

/* A walk over the matches of a step's pattern. Start it with the first two fields. */
typedef struct matches {
    const step *rule;
    piece text;
    size_t start, end; /* of the latest match */
    bool has_matched;
} matches;

pcre2_code *compile_regex(const char *source, bool takes_any_bytes);
bool next_match(job *work, matches *walk);

/* ---- The vocabulary (vocabulary.c, files.c, added_tokens.c) ---- */

static inline token_entry *entry_of(const gr_tokenizer *self, size_t id) {
    return (token_entry *)self->tokens.data + id;
}

static inline piece text_of(const gr_tokenizer *self, size_t id) {
    const token_entry *entry = entry_of(self, id);
    return (piece){(const char *)self->texts.data + entry->start, entry->length};
}

int vocabulary_size(const gr_tokenizer *self);
/* The caller marks the entry as the model's or as added. NULL on failure. */
token_entry *define_token(gr_tokenizer *self, piece text, double id);
int token_to_id(const gr_tokenizer *self, const char *text, size_t length);
/* The same, without the tokens that are only added ones. */
int model_id(const gr_tokenizer *self, const char *text, size_t length);
void describe_token(const gr_tokenizer *self, int id, bool for_decoding, gr_token_info *info);
int set_model(gr_tokenizer *self, const gr_token_model *model);

void locate_model(const char *json, size_t length, gr_text_range *vocab, gr_text_range *merges);
int read_vocabulary(gr_tokenizer *self, const char *file, gr_text_range part, bool is_json);
int read_merges(gr_tokenizer *self, const char *file, gr_text_range part, bool is_json);

int add_tokens(gr_tokenizer *self, const gr_added_token *tokens, int count);
/* Emits the added tokens of a text, and passes what lies between them to `rest`. */
void split_at_added(job *work, const added_set *set, piece text, void (*rest)(job *, piece));

/* ---- Encoding (job.c, encode.c) ---- */

void begin_job(job *work, const gr_tokenizer *self, gr_encode_request request);
void end_job(job *work);
/* For every loop over a text: false after a failure, Ctrl-C or too much time. */
bool keep_going(job *work);
/* Counts bytes that a step writes; false if there have been too many. */
bool spend(job *work, size_t bytes);

int encode(gr_tokenizer *self, const gr_encode_request *request);
/* Appends the token for those bytes of a word. */
void emit(job *work, int id, piece word, size_t start, size_t end);
/* The same for the unknown token; it fails if the model has none. */
void emit_unknown(job *work, piece word, size_t start, size_t end);

/* Some vocabularies could spell a special token from plain text. Where the caller wants that text
 * to stay text, the model must find another way to write it. */
static inline bool may_emit(const job *work, int id) {
    bool stays_text = work->request.marks || work->request.split_special_tokens;
    return id != NO_ID && !(stays_text && entry_of(work->tokenizer, id)->special);
}

/* Whether the model falls back to bytes, and has a token for each of these. */
bool has_byte_tokens(const gr_tokenizer *self, piece text);

/* ---- The models, each of which emits the tokens of one word ---- */

bool add_merge(gr_tokenizer *self, piece left, piece right, uint32_t rank);
void encode_bpe(job *work, piece word);
void encode_wordpiece(job *work, piece word);
void encode_unigram(job *work, piece word);

#endif
