/* What a model needs and grain lacks. All of it is gathered, so that one error can name it. */
#pragma once

#include "runtime/io/onnx/nodes.h"

enum { GR_ONNX_NEWEST_OPSET = 29 };

typedef struct gr_onnx_lacks {
    char text[GR_LIST_IN_ERROR - 64]; /* each item follows "; " */
    bool is_cut_short;
} gr_onnx_lacks;

void gr_onnx_lack(gr_onnx_lacks *lacks, const char *format, ...) GR_PRINTF(2);
/* Fails if anything is lacking. */
void gr_onnx_refuse(const gr_onnx_lacks *lacks);

/* grain's dtype for one of ONNX's numbers. If there is none, that is noted. */
gr_dtype gr_onnx_supported_dtype(gr_onnx_lacks *lacks, int64_t number);
/* The type in a Value message. */
gr_onnx_type gr_onnx_declared_type(gr_onnx_lacks *lacks, const gr_message *value);
/* An Attribute message that holds numbers or strings, as JSON; null for one that holds anything
 * else. */
gr_json gr_onnx_attribute_value(const gr_message *attribute);
/* Notes an attribute, or a value of it, that the operator does not list. */
void gr_onnx_check_attribute(gr_onnx_lacks *lacks, const struct gr_onnx_operator *op,
                             const char *name, const gr_json *value);
/* Notes attributes that have no agreed meaning together. */
void gr_onnx_check_combination(gr_onnx_lacks *lacks, const gr_onnx_node *node);
