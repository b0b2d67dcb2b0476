/* An exported model, as the bindings see it. */
#ifndef GRAIN_MODEL_H
#define GRAIN_MODEL_H

#include "runtime/core/json_tree.h"

const gr_json *gr_model_document(const gr_model *model);
/* The stored value of each node, or NULL. */
gr_tensors gr_model_weights(const gr_model *model);

/* Takes over a document that has passed gr_document_check. NULL on failure. */
gr_model *gr_model_new(gr_json document, gr_named_tensors content);

#endif
