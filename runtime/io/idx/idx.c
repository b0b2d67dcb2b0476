/* IDX, the format of MNIST: two zero bytes, a type, a rank, the sizes, the data; all big-endian. */
#include <string.h>
#include <zlib.h>

#include "runtime/core/tensor.h"
#include "runtime/core/tracing.h"
#include "runtime/io/gzip_tar.h"

enum { MAGIC_BYTES = 4 };

static gr_dtype dtype_for(const uint8_t *magic) {
    static const gr_dtype dtypes[] = {GR_UINT8, GR_INT8,    GR_NO_DTYPE, GR_INT16,
                                      GR_INT32, GR_FLOAT32, GR_FLOAT64};
    if (magic[0] || magic[1] || magic[2] < 0x08 || magic[2] > 0x0e) return GR_NO_DTYPE;
    return dtypes[magic[2] - 0x08];
}

bool gr_looks_like_idx(const char *head, size_t size) {
    enum { GZIP_WRAPPER = 16 };
    uint8_t magic[MAGIC_BYTES] = {0};
    z_stream z = {.next_in = (Bytef *)head,
                  .avail_in = (uInt)size,
                  .next_out = magic,
                  .avail_out = sizeof magic};
    if (size < sizeof magic) return false;
    if (head[0] == 0) memcpy(magic, head, sizeof magic);
    else if (inflateInit2(&z, MAX_WBITS + GZIP_WRAPPER) == Z_OK)
        inflate(&z, Z_NO_FLUSH), inflateEnd(&z);
    return dtype_for(magic) != GR_NO_DTYPE;
}

static gr_tensor *take_idx(gr_source *source, gr_device device) {
    uint8_t magic[MAGIC_BYTES];
    if (!gr_take(source, magic, sizeof magic)) return gr_poison();
    gr_encoding encoding = {dtype_for(magic), .big_endian = true};
    gr_ints shape = {magic[3], {0}};
    if (encoding.dtype == GR_NO_DTYPE) return gr_fail("it is not an IDX file");
    if (shape.count > GR_MAX_RANK)
        return gr_fail("it has %d axes, but a tensor has at most %d", shape.count, GR_MAX_RANK);
    for (int i = 0; i < shape.count; i++)
        shape.at[i] = __builtin_bswap32((uint32_t)gr_take_number(source, 4));
    if (gr_encoded_bytes(shape, encoding) > (double)gr_bytes_left(source))
        return gr_fail("it is cut short: it declares shape %s, which is more than it can hold",
                       gr_ints_text(shape));
    gr_tensor *x = gr_take_tensor(source, shape, encoding, device);
    if (device == GR_CPU && !gr_failed() && !gr_gzip_has_ended(source))
        gr_fail("it holds more data than its shape, %s", gr_ints_text(shape));
    return x;
}

gr_tensor *gr_read_idx_on(const char *path, gr_device device) {
    if (gr_failed() || !gr_untraced("use files")) return gr_poison();
    gr_source source;
    gr_tensor *x = NULL;
    if (gr_open_gzip(&source, path)) {
        x = take_idx(&source, device);
        gr_close_gzip(&source);
    }
    gr_error_context("read_idx: %s", path);
    return gr_failed() ? gr_poison() : x;
}

gr_tensor *gr_read_idx(const char *path) { return gr_read_idx_on(path, GR_CPU); }
