/* A symbol's JSON, which docs/symbols.md specifies: the one validator. */
#ifndef GRAIN_DOCUMENT_H
#define GRAIN_DOCUMENT_H

#include "runtime/core/json_tree.h"
#include "runtime/dispatch/op.h"

/* Fails unless every node names an allowed op, with arguments that fit it, from earlier nodes. */
void gr_document_check(const gr_json *document);

/* A copy of `op` that takes the same arguments and does nothing, to check a call without inputs. */
gr_op gr_dry_op(const gr_op *op);

/* ---- Reading a valid document ---- */

/* A field's text, or NULL. */
const char *gr_text_at(const gr_json *record, const char *key);
/* A field's whole number, or `fallback`. */
int gr_count_at(const gr_json *record, const char *key, int fallback);
gr_ints gr_shape_at(const gr_json *record, const char *key);
gr_dtype gr_dtype_at(const gr_json *record, const char *key);

/* Gives the tensor that a reference, {"node": n, "result": r}, stands for. */
typedef gr_tensor *gr_resolver(void *context, const gr_json *reference);
/* Applies a node's op; or, if `dry`, only checks its arguments. */
gr_tensors gr_node_apply(const gr_json *node, bool dry, gr_resolver *resolve, void *context);

#endif
