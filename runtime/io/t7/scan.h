/* The numbers, strings and storages that a .t7 file is made of, in binary or as text. */
#pragma once

#include "runtime/io/stream.h"

typedef struct gr_t7_scanner {
    gr_source source;
    bool is_ascii;
    int long_bytes; /* the size of C's long where a binary file was written */
    gr_device device;
} gr_t7_scanner;

/* These give 0 on failure. */
int64_t gr_t7_int(gr_t7_scanner *s);
int64_t gr_t7_long(gr_t7_scanner *s);
double gr_t7_double(gr_t7_scanner *s);
/* Text in the pool, which is empty on failure. */
const char *gr_t7_string(gr_t7_scanner *s, int64_t *length);
gr_tensor *gr_t7_storage(gr_t7_scanner *s, gr_dtype dtype);
/* Fails if anything but white space is left. */
void gr_t7_finish(gr_t7_scanner *s);
