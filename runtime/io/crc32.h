/* CRC-32, for a module that calls use_fast_crc32 in its module.cmake. libdeflate computes the same
 * sum as zlib, several times faster. */
#pragma once

#ifdef GRAIN_LIBDEFLATE
#include <libdeflate.h>
#define CRC32 libdeflate_crc32
#else
#include <zlib.h>
#define CRC32(sum, data, bytes) ((uint32_t)crc32_z(sum, (const Bytef *)(data), bytes))
#endif
