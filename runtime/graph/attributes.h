/* An op's attributes as JSON, for lowering. */
#pragma once

#include "runtime/graph/call.h"

void gr_add_whole_numbers(gr_json *record, const char *key, const int64_t *numbers, int count);
/* Adds each attribute under its parameter's name. A choice is its word, or else its number. */
void gr_describe_attributes(gr_json *record, const gr_op *op, const void *attrs);
