/* Pooling channels-last float32 images, a vector of channels at a time: by a window over up to
 * three spatial axes, or adaptively along one. */
#include "kernels/cpu/vector/epilogue.h"

enum { AXES = 3, MAX_TAPS = 1024 };

/* The taps of one window that lie inside the image. */
typedef struct taps {
    int count;
    int32_t number[MAX_TAPS]; /* among all taps of the window */
    int64_t offset[MAX_TAPS]; /* in floats from the window's corner */
} taps;

/* One window. `image` and `pooled` are offsets, in floats, of its corner and of its result. */
typedef void window_fn(const gr_launch *k, const taps *t, int64_t image, int64_t pooled,
                       int64_t channels);

static gr_window in_three_axes(const gr_window *w) {
    gr_window padded = {AXES, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}};
    for (int i = 0, axis = AXES - w->rank; i < w->rank; i++, axis++) {
        padded.in[axis] = w->in[i];
        padded.out[axis] = w->out[i];
        padded.size[axis] = w->size[i];
        padded.stride[axis] = w->stride[i];
        padded.dilation[axis] = w->dilation[i];
        padded.before[axis] = w->before[i];
    }
    return padded;
}

/* With no corner, lists every tap. */
static void list_taps(taps *t, const gr_window *w, const int64_t *corner, int64_t channels) {
    t->count = 0;
    for (int32_t number = 0; number < gr_product_of(w->size, AXES); number++) {
        int64_t offset = 0, extent = channels, rest = number;
        bool inside = true;
        for (int axis = AXES - 1; axis >= 0; rest /= w->size[axis], extent *= w->in[axis--]) {
            int64_t along = rest % w->size[axis] * w->dilation[axis];
            inside &= !corner || (corner[axis] + along >= 0 && corner[axis] + along < w->in[axis]);
            offset += along * extent;
        }
        t->number[t->count] = number;
        t->offset[t->count] = offset;
        t->count += inside;
    }
}

/* Each part takes whole images, so that overlapping windows of a gradient never race. */
GR_INLINE void each_window(const gr_launch *k, gr_part part, bool clear, window_fn *visit) {
    gr_window w = in_three_axes(k->attrs);
    int64_t channels = k->in[0]->shape[1], image_size = gr_product_of(w.in, AXES) * channels;
    taps whole, clipped;
    list_taps(&whole, &w, NULL, channels);
    gr_range images = gr_share(k->in[0]->shape[0], 1, part);
    int64_t pooled = images.begin * gr_product_of(w.out, AXES) * channels;
    for (int64_t n = images.begin; n < images.end; n++) {
        if (clear)
            memset((float *)k->out[0]->data + n * image_size, 0,
                   (size_t)image_size * sizeof(float));
        for (int64_t line = 0; line < w.out[0] * w.out[1]; line++) {
            int64_t at[AXES] = {line / w.out[1], line % w.out[1], 0};
            for (; at[2] < w.out[2]; at[2]++, pooled += channels) {
                int64_t corner[AXES], pixel = 0;
                bool inside = true;
                for (int axis = 0; axis < AXES; axis++) {
                    corner[axis] = at[axis] * w.stride[axis] - w.before[axis];
                    inside &= corner[axis] >= 0 &&
                              corner[axis] + (w.size[axis] - 1) * w.dilation[axis] < w.in[axis];
                    pixel = pixel * w.in[axis] + corner[axis];
                }
                if (!inside) list_taps(&clipped, &w, corner, channels);
                visit(k, inside ? &whole : &clipped, n * image_size + pixel * channels, pooled,
                      channels);
            }
        }
    }
}

GR_INLINE void take_max(const gr_launch *k, const taps *t, int64_t image, int64_t pooled,
                        int64_t channels) {
    const float *x = k->in[0]->data;
    float *y = k->out[0]->data, *winners = k->out[1]->data; /* int32, moved as bits */
    for (int64_t c = 0; c < channels; c += LANES) {
        vec best = vec_of(-INFINITY);
        ivec winner = (ivec){0} + t->number[0];
        for (int i = 0; i < t->count; i++) {
            vec value = vec_load_upto(x + (image + t->offset[i] + c), channels - c);
            ivec wins = (value > best) | (value != value);
            best = vec_where(wins, value, best);
            winner = (wins & t->number[i]) | (~wins & winner);
        }
        vec_store_upto(y + pooled + c, best, channels - c);
        vec_store_upto(winners + pooled + c, (vec)winner, channels - c);
    }
}

GR_INLINE void take_sum(const gr_launch *k, const taps *t, int64_t image, int64_t pooled,
                        int64_t channels) {
    const float *x = k->in[0]->data;
    for (int64_t c = 0; c < channels; c += LANES) {
        vec sum = {0};
        for (int i = 0; i < t->count; i++)
            sum += vec_load_upto(x + (image + t->offset[i] + c), channels - c);
        vec_store_upto((float *)k->out[0]->data + pooled + c, sum, channels - c);
    }
}

/* Gives a window's gradient to its winning tap, or to every tap if there are no winners. */
GR_INLINE void window_backward(const gr_launch *k, const taps *t, int64_t image, int64_t pooled,
                               int64_t channels, bool add) {
    const float *g = k->in[0]->data, *winners = k->n_in > 1 ? k->in[1]->data : NULL;
    float *out = k->out[0]->data;
    const float *relu_out = gr_epilogue_of(k).relu_out;
    for (int i = 0, count = t->count; i < count; i++) {
        float *to = out + (image + t->offset[i]);
        int32_t number = t->number[i];
        for (int64_t c = 0; c < channels; c += LANES) {
            vec share = vec_load_upto(g + pooled + c, channels - c);
            if (winners)
                share = vec_where((ivec)vec_load_upto(winners + pooled + c, channels - c) == number,
                                  share, (vec){0});
            if (relu_out)
                share = vec_where(vec_load_upto(relu_out + (to - out) + c, channels - c) <= 0,
                                  (vec){0}, share);
            vec_store_upto(to + c, add ? vec_load_upto(to + c, channels - c) + share : share,
                           channels - c);
        }
    }
}

GR_INLINE void backward_adding(const gr_launch *k, const taps *t, int64_t image, int64_t pooled,
                               int64_t channels) {
    window_backward(k, t, image, pooled, channels, true);
}

GR_INLINE void backward_storing(const gr_launch *k, const taps *t, int64_t image, int64_t pooled,
                                int64_t channels) {
    window_backward(k, t, image, pooled, channels, false);
}

/* Whether every pixel lies in exactly one window. */
static bool tiles_image(const gr_window *w) {
    bool tiles = true;
    for (int i = 0; i < w->rank; i++)
        tiles &= w->stride[i] == w->size[i] && w->dilation[i] == 1 &&
                 w->out[i] * w->size[i] >= w->in[i] + w->before[i];
    return tiles;
}

static void max_part(void *k, gr_part part) { each_window(k, part, false, take_max); }
static void sum_part(void *k, gr_part part) { each_window(k, part, false, take_sum); }

static void grad_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    if (tiles_image(k->attrs)) each_window(k, part, false, backward_storing);
    else each_window(k, part, true, backward_adding);
}

static gr_kernel_needs prepare(const gr_launch *k) {
    const gr_window *w = k->attrs;
    double count = 1;
    for (int i = 0; i < w->rank; i++) count *= (double)w->size[i];
    return (gr_kernel_needs){
        .refusal = w->rank > AXES || count > MAX_TAPS ? "the window is too large" : NULL};
}

static int parts_for(const gr_launch *k) {
    return gr_parts(k, gr_count(k->in[0]) + gr_count(k->out[0]));
}
static void window_max(const gr_launch *k) { gr_parallel(parts_for(k), max_part, (void *)k); }
static void window_sum(const gr_launch *k) { gr_parallel(parts_for(k), sum_part, (void *)k); }
static void window_grad(const gr_launch *k) { gr_parallel(parts_for(k), grad_part, (void *)k); }

GR_CPU_KERNEL(window_max, GR_ONLY(GR_FLOAT32), window_max, prepare);
GR_CPU_KERNEL(window_sum, GR_ONLY(GR_FLOAT32), window_sum, prepare);
GR_CPU_KERNEL(window_max_grad, GR_ONLY(GR_FLOAT32), window_grad, prepare);
GR_CPU_KERNEL(window_sum_grad, GR_ONLY(GR_FLOAT32), window_grad, prepare);
GR_CPU_KERNEL(window_max_grad_then_relu_grad, GR_ONLY(GR_FLOAT32), window_grad, prepare,
              GR_THEN(GR_RELU_GRAD));

/* ---- adaptive_mean: outer x length x inner to outer x size x inner ---- */

static void adaptive_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    int64_t length = k->in[0]->shape[1], size = k->out[0]->shape[1], inner = k->out[0]->shape[2];
    for (gr_range rows = gr_share(k->out[0]->shape[0] * size, 1, part); rows.begin < rows.end;
         rows.begin++) {
        int64_t i = rows.begin % size, first = i * length / size,
                count = gr_ceil_div((i + 1) * length, size) - first;
        const float *x =
            (const float *)k->in[0]->data + (rows.begin / size * length + first) * inner;
        float *y = (float *)k->out[0]->data + rows.begin * inner;
        EACH_VECTOR(0, inner, {
            vec sum = {0};
            for (int64_t tap = 0; tap < count; tap++)
                sum += vec_load_upto(x + tap * inner + c, left);
            vec_store_upto(y + c, sum / (float)count, left);
        });
    }
}

static gr_kernel_needs prepare_adaptive(const gr_launch *k) {
    bool is_long = k->in[0]->shape[1] / k->out[0]->shape[1] > MAX_TAPS; /* for one running sum */
    return (gr_kernel_needs){.refusal = is_long ? "the window is too large" : NULL};
}

static void adaptive_mean(const gr_launch *k) {
    gr_parallel(parts_for(k), adaptive_part, (void *)k);
}

GR_CPU_KERNEL(adaptive_mean, GR_ONLY(GR_FLOAT32), adaptive_mean, prepare_adaptive);
