/* Grids of offsets, and padded copies of images. */
#include "kernels/cpu/tiled/padding.h"

void gr_grid_offsets(const gr_grid *grid, int64_t first, int64_t count, int64_t *offsets) {
    int64_t index[GR_MAX_SPATIAL + 1], offset = grid->start;
    if (count == 0) return;
    for (int axis = grid->rank - 1; axis >= 0; first /= grid->size[axis--]) {
        index[axis] = first % grid->size[axis];
        offset += index[axis] * grid->step[axis];
    }
    for (int last = grid->rank - 1; count > 0;) {
        int64_t run = gr_min(count, grid->size[last] - index[last]), step = grid->step[last];
        for (int64_t i = 0; i < run; i++, offset += step) *offsets++ = offset;
        count -= run;
        index[last] += run;
        for (int axis = last; axis > 0 && index[axis] == grid->size[axis]; axis--) {
            offset += grid->step[axis - 1] - grid->size[axis] * grid->step[axis];
            index[axis] = 0;
            index[axis - 1]++;
        }
    }
}

gr_padded gr_padded_to(const gr_view *source, const int64_t *size, const int64_t *before) {
    gr_padded f = {source, .rank = source->rank - 2, .image_step = source->shape[1]};
    bool copied = false;
    for (int i = 0; i < f.rank; i++) copied |= before[i] != 0 || size[i] > source->shape[2 + i];
    f.floats = copied ? (double)(source->shape[0] * source->shape[1]) : 0;
    for (int i = f.rank - 1; i >= 0; i--) {
        f.size[i] = copied ? size[i] : source->shape[2 + i];
        f.before[i] = before[i];
        f.step[i] = f.image_step;
        f.image_step *= f.size[i];
        f.floats *= (double)f.size[i];
    }
    return f;
}

gr_padded gr_padded_for(const gr_view *source, const gr_window *w) {
    int64_t size[GR_MAX_SPATIAL] = {0};
    for (int i = 0; i < w->rank; i++)
        size[i] = (w->out[i] - 1) * w->stride[i] + (w->size[i] - 1) * w->dilation[i] + 1;
    return gr_padded_to(source, size, w->before);
}

/* A line runs along the last spatial axis. */
static void fill_part(void *padded, gr_part part) {
    const gr_padded *f = padded;
    const gr_view *x = f->source;
    int last = f->rank - 1;
    int64_t channels = x->shape[1], length = f->size[last] * channels;
    int64_t lead = gr_min(gr_max(f->before[last], 0) * channels, length),
            skip = gr_max(-f->before[last], 0) * channels;
    int64_t copied = gr_max(0, gr_min(x->shape[2 + last] * channels - skip, length - lead));
    gr_range lines = gr_share(x->shape[0] * gr_product_of(f->size, last), 1, part);
    for (int64_t line = lines.begin; line < lines.end; line++) {
        int64_t rest = line, from = skip, extent = x->shape[2 + last] * channels;
        bool inside = copied > 0;
        for (int i = last - 1; i >= 0; rest /= f->size[i], extent *= x->shape[2 + i--]) {
            int64_t position = rest % f->size[i] - f->before[i];
            inside &= position >= 0 && position < x->shape[2 + i];
            from += position * extent;
        }
        float *to = f->data + line * length;
        int64_t content = inside ? copied : 0;
        memset(to, 0, (size_t)lead * sizeof(float));
        if (inside)
            memcpy(to + lead, (const float *)x->data + rest * extent + from,
                   (size_t)content * sizeof(float));
        memset(to + lead + content, 0, (size_t)(length - lead - content) * sizeof(float));
    }
}

void gr_fill_padded(gr_padded *padded, const gr_launch *k, float *space) {
    padded->data = padded->floats > 0 ? space : padded->source->data;
    if (padded->floats > 0) gr_parallel(gr_parts(k, (int64_t)padded->floats), fill_part, padded);
}
