/* An exported model, as the bindings see it. */
#ifndef GRAIN_MODEL_H
#define GRAIN_MODEL_H

#include "runtime/io/json/json.h"

const gr_json *gr_model_document(const gr_model *model);
/* The stored value of each node, or NULL. */
gr_tensors gr_model_weights(const gr_model *model);

#endif
