/* Other tools' files, for Lua. */
#include "bindings/exchange.h"

#include <string.h>

#include "bindings/handles.h"
#include "runtime/graph/trace.h"
#include "runtime/io/exchange.h"
#include "runtime/io/stream.h"

static const struct {
    gr_named_tensors (*read)(const char *path, gr_device device);
    void (*write)(const char *path, gr_named_tensors content);
} FORMATS[] = {[GRB_SAFETENSORS] = {gr_read_safetensors, gr_write_safetensors}};

static const char *joined_names(gr_named_tensors content) {
    static _Thread_local char *joined;
    static _Thread_local size_t capacity;
    for (size_t i = 0, used = 0; i < (size_t)content.count && !gr_failed(); i++)
        if (gr_reserve(&joined, &capacity, used + strlen(content.names[i]) + 1, 1))
            used = (size_t)(stpcpy(joined + used, content.names[i]) + 1 - joined);
    return joined;
}

int grb_exchange_read(grb_state *state, grb_exchange_format format, const char *path,
                      bool with_data, const char **names) {
    size_t mark = grb_begin();
    gr_untraced("use files");
    gr_named_tensors content = FORMATS[format].read(path, with_data ? GR_CPU : GR_META);
    *names = joined_names(content);
    return grb_end(state, mark, (gr_tensors){content.count, content.tensors});
}

int grb_exchange_write(grb_state *state, grb_exchange_format format, const char *path,
                       const char *names, const double *ids, int count) {
    size_t mark = grb_begin();
    gr_untraced("use files");
    gr_named_tensors content = gr_named_list(count);
    for (int i = 0; i < content.count; i++, names += strlen(names) + 1) {
        content.names[i] = names;
        content.tensors[i] = grb_tensor(state, ids[i]);
    }
    FORMATS[format].write(path, content);
    return grb_end(state, mark, GRB_NOTHING);
}
