/* What the tokenizer module offers: text in, tokens out.
 *
 * Encoding follows Hugging Face's `tokenizers` package. Added tokens are cut out of the text, the
 * rest is normalized and split into words, and a model turns each word into tokens. Lua reads the
 * configuration, and reduces every normalizer and pre-tokenizer to the few kinds of step below.
 *
 * A function that returns int gives -1 on failure. The FFI reads this file too. */
#ifndef GRAIN_TOKENIZER_H
#define GRAIN_TOKENIZER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct gr_tokenizer gr_tokenizer;

/* Bytes from `start` up to, but not including, `end`. */
typedef struct gr_text_range {
    uint32_t start, end;
} gr_text_range;

typedef enum gr_text_stage { GR_NORMALIZER, GR_PRE_TOKENIZER, GR_DECODER } gr_text_stage;

typedef enum gr_text_step_kind {
    GR_TEXT_SPLIT,       /* at each match, as `behavior` says */
    GR_TEXT_REPLACE,     /* each match, by `text` */
    GR_TEXT_SURROUND,    /* each match, with `text` */
    GR_TEXT_PREPEND,     /* `text` */
    GR_TEXT_NORMAL_FORM, /* NFD, NFC, NFKD or NFKC */
    GR_TEXT_LOWERCASE,
    GR_TEXT_PRECOMPILED, /* `text` is SentencePiece's map of characters, in base 64 */
    GR_TEXT_BYTE_LEVEL   /* writes each byte as a visible character */
} gr_text_step_kind;

/* What a split does with the matches. */
typedef enum gr_split_behavior {
    GR_SPLIT_ISOLATED,
    GR_SPLIT_REMOVED,
    GR_SPLIT_CONTIGUOUS,
    GR_SPLIT_MERGED_WITH_PREVIOUS,
    GR_SPLIT_MERGED_WITH_NEXT
} gr_split_behavior;

typedef struct gr_text_step {
    gr_text_step_kind kind;
    const char *regex, *literal; /* what to match: at most one. The first is in PCRE2's syntax. */
    const char *text;
    gr_split_behavior behavior;
    bool invert;                     /* a split treats what does not match as the matches */
    bool unless_present, first_only; /* limits on prepending */
    bool compose, compatibility;     /* the C and the K of a normal form */
} gr_text_step;

typedef enum gr_token_model_kind {
    GR_MODEL_BPE,
    GR_MODEL_WORDPIECE,
    GR_MODEL_UNIGRAM,
    GR_MODEL_WORDLEVEL
} gr_token_model_kind;

typedef struct gr_token_model {
    gr_token_model_kind kind;
    int unknown;                 /* an id, or -1 */
    const char *prefix, *suffix; /* for a token inside a word, and for one that ends a word */
    bool fuse_unk, byte_fallback, ignore_merges;
    double max_input_chars_per_word;
} gr_token_model;

typedef struct gr_added_token {
    const char *content;
    int id;
    bool special, normalized, lstrip, rstrip, single_word;
} gr_added_token;

typedef struct gr_encode_request {
    const char *text;
    size_t length;
    /* NULL, or a character for each byte. No special token takes a byte that is marked '1'. */
    const char *marks;
    bool split_special_tokens;
    bool offsets;           /* without this, the tokens' ranges mean nothing */
    bool trim_offsets;      /* a range leaves out the white space at the token's ends */
    bool keep_prefix_space; /* but not one space at the start of the text */
} gr_encode_request;

typedef struct gr_token {
    uint32_t id;
    gr_text_range range;
} gr_token;

typedef struct gr_token_info {
    const char *text; /* NULL if no token has the id */
    int length;
    bool added, special;
} gr_token_info;

typedef struct gr_tokenizer_api {
    /* Finds model.vocab and model.merges in a tokenizer.json. One that is not found stays empty. */
    void (*locate)(const char *json, size_t length, gr_text_range *vocab, gr_text_range *merges);

    /* Building takes these calls in this order. The readers take JSON, or else lines of text. */
    gr_tokenizer *(*create)(void);
    int (*read_vocabulary)(gr_tokenizer *, const char *file, gr_text_range part, bool is_json);
    int (*set_model)(gr_tokenizer *, const gr_token_model *model);
    int (*read_merges)(gr_tokenizer *, const char *file, gr_text_range part, bool is_json);
    /* Returns the step's position in its stage. */
    int (*add_step)(gr_tokenizer *, gr_text_stage stage, const gr_text_step *step);
    int (*add_tokens)(gr_tokenizer *, const gr_added_token *tokens, int count);
    void (*destroy)(gr_tokenizer *);

    int (*size)(const gr_tokenizer *);
    /* -1 if there is no such token, which is no failure. */
    int (*token_to_id)(const gr_tokenizer *, const char *text, size_t length);
    /* An added token that is matched after normalizing also decodes to its normalized text. */
    void (*describe)(const gr_tokenizer *, int id, bool for_decoding, gr_token_info *info);

    /* These two return the number of tokens, or of bytes, that `take_result` will then copy. */
    int (*encode)(gr_tokenizer *, const gr_encode_request *request);
    int (*run_decoder_step)(gr_tokenizer *, int position, const char *text, size_t length);
    void (*take_result)(gr_tokenizer *, void *destination);

    /* Holds a copy of a file outside Lua's heap, as long as the tokenizer lives. */
    const char *(*keep)(gr_tokenizer *, const char *bytes, size_t length);
    int (*change_case)(int code_point, bool upper);
} gr_tokenizer_api;

#endif
