/* Torch7's .t7 files, binary and ASCII, as a flat list of tokens and the tensors that they name. */
#pragma once

#include "grain.h"

typedef enum gr_t7_kind {
    GR_T7_NIL,
    GR_T7_BOOLEAN,
    GR_T7_NUMBER,
    GR_T7_STRING,   /* `number` bytes of `text` */
    GR_T7_TENSOR,   /* the tensor at place `number`, from 0; a storage is one with one axis */
    GR_T7_TABLE,    /* `number` keys and values follow; `text` is its class, or NULL */
    GR_T7_FUNCTION, /* its code is skipped; one value follows, which holds its upvalues */
    GR_T7_REPEAT    /* the value that the token at place `number`, from 0, began */
} gr_t7_kind;

typedef struct gr_t7_token {
    gr_t7_kind kind;
    double number;
    const char *text;
} gr_t7_token;

typedef struct gr_t7 {
    int token_count;
    gr_t7_token *tokens;
    gr_tensors tensors;
} gr_t7;

/* The result lives in the pool. `device` is GR_CPU, or GR_META if the elements are not wanted. */
gr_t7 gr_read_t7(const char *path, gr_device device);
