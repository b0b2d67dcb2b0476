/* The JSON of a symbol or an exported model, which docs/symbols.md specifies: the one validator. */
#pragma once

#include "runtime/core/json_tree.h"
#include "runtime/dispatch/op.h"

/* Fails unless every node names an allowed op, with arguments that fit it, from earlier nodes. */
void gr_document_check(const gr_json *document);

#define GR_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define GR_AMONG(word, ...) gr_is_among(word, GR_WORDS(__VA_ARGS__))
bool gr_is_among(const char *word, const char *const *words);
/* Fails unless `record` is one, and has no other keys. */
#define GR_ONLY_FIELDS(record, ...) gr_only_fields(record, GR_WORDS(__VA_ARGS__))
void gr_only_fields(const gr_json *record, const char *const *known);

/* ---- Reading a valid document ---- */

/* A field's text, or NULL. */
const char *gr_text_at(const gr_json *record, const char *key);
/* A field's whole number, or `fallback`. */
int gr_count_at(const gr_json *record, const char *key, int fallback);
gr_ints gr_shape_at(const gr_json *record, const char *key);
gr_dtype gr_dtype_at(const gr_json *record, const char *key);
