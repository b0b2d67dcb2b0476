/* Text files and escaping, for Lua. */
#include "bindings/io/text.h"

#include "bindings/tensor/handles.h"
#include "runtime/core/printable.h"
#include "runtime/core/tracing.h"
#include "runtime/io/text.h"

int grb_read_text(grb_state *state, const char *path, const char *encoding, double most_bytes,
                  bool has_options, const char **text) {
    size_t mark = grb_begin(state);
    gr_tensor *x = gr_poison();
    if (gr_untraced("use files")) {
        gr_span bytes = gr_read_unzipped(path, (int64_t)most_bytes, has_options);
        gr_span read = gr_decode_text(bytes, encoding, has_options);
        x = gr_from_data(read.begin, GR_INTS(read.end - read.begin), GR_UINT8);
    }
    *text = x->data;
    return grb_end(state, mark, GR_TENSORS(x));
}

size_t grb_printable(char *out, size_t capacity, const char *text, size_t length) {
    return gr_printable(out, capacity, text, length);
}
