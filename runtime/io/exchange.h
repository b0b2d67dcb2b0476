/* Other tools' files of tensors. Each format has one function to read it and one to write it.
 *
 * What a reader gives lives in the pool, and means nothing after a failure. Its `device` is GR_CPU,
 * or GR_META for the shapes and dtypes alone. A writer replaces `path` whole or not at all. */
#ifndef GRAIN_EXCHANGE_H
#define GRAIN_EXCHANGE_H

#include "grain.h"

gr_named_tensors gr_read_safetensors(const char *path, gr_device device);
void gr_write_safetensors(const char *path, gr_named_tensors content);

#endif
