/* Reading a symbol's JSON. gr_model_load, in grain.h, reads the files that grain.export writes. */
#pragma once

#include "runtime/core/json_tree.h"

/* A tree that passed gr_document_check, for gr_json_free; a null value on failure. */
gr_json gr_document_parse(const char *text, size_t length);
