/* The leading indices of a stable sort along the middle axis of outer x length x inner, row-major.
 *
 * Candidates collect in a buffer of about twice the wanted count. When it fills, it is sorted and
 * cut back, and later values that are no better than the worst one kept are skipped. So the top few
 * of a long line cost one pass, and a whole sort is one radix sort. */
#include "kernels/cpu/convert.h"
#include "kernels/cpu/vector/vec.h"

enum { SMALLEST_BUFFER = 32, FEW = 160, WIDEST_DIGIT = 11, BATCH = 8 };

typedef struct item {
    int64_t key, index;
} item;

/* An integer that orders as the value does. Zeros of either sign are equal, and NaN is largest.
 * The key of a float32 ends in 29 zeros, which the sort skips. */
GR_INLINE int64_t key_of(double value) {
    const int64_t nan = 0x7ff8000000000000;
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return value != value ? nan : bits < 0 ? INT64_MIN - bits : bits;
}

/* An item's place is the number of those that belong before it, which no branch has to guess. */
static void sort_few(item *to, const item *from, int64_t count) {
    enum { SOME = 2 * LANES };
    int64_t keys[FEW], places[FEW];
    for (int64_t i = 0; i < gr_round_up(count, SOME); i++) keys[i] = from[gr_min(i, count - 1)].key;
    for (int64_t first = 0; first < count; first += SOME) {
        int64_t smaller[SOME] = {0};
        for (int64_t other = 0; other < count; other++)
#pragma omp simd
            for (int64_t i = 0; i < SOME; i++) smaller[i] += keys[other] < keys[first + i];
        memcpy(places + first, smaller, sizeof smaller);
    }
    uint8_t taken[FEW] = {0}; /* by earlier items with the same key */
    for (int64_t i = 0; i < count; i++) to[places[i] + taken[places[i]]++] = from[i];
}

/* The `width` bits from `shift` up of a key's distance from the least. */
typedef struct digit {
    int64_t least;
    int shift, width;
} digit;

/* Counts some items into `next`, and unless `to` is NULL puts each where its count stood. The steps
 * are loops of their own, since a load may have to wait for the address of every store before it.
 */
GR_INLINE void distribute(item *to, const item *from, int64_t count, digit d, int64_t *next) {
    int64_t places[BATCH];
    for (int64_t i = 0; i < count; i++)
        places[i] = (from[i].key - d.least) >> d.shift & ((1 << d.width) - 1);
    for (int64_t i = 0; i < count; i++) places[i] = next[places[i]]++;
    for (int64_t i = 0; to && i < count; i++) to[places[i]] = from[i];
}

GR_INLINE void distribute_all(item *to, const item *from, int64_t count, digit d, int64_t *next) {
    int64_t i = 0;
    for (; i + BATCH <= count; i += BATCH) distribute(to, from + i, BATCH, d, next);
    for (; i < count; i++) distribute(to, from + i, 1, d, next);
}

static void sort_by_digit(item *to, const item *from, int64_t count, digit d) {
    int64_t next[1 << WIDEST_DIGIT];
    memset(next, 0, sizeof *next << d.width);
    distribute_all(NULL, from, count, d, next);
    for (int64_t value = 0, start = 0; value < 1 << d.width; value++) {
        int64_t size = next[value];
        next[value] = start;
        start += size;
    }
    distribute_all(to, from, count, d, next);
}

typedef struct buffers {
    item *items, *spare;
} buffers;

static void swap(buffers *b) { *b = (buffers){b->spare, b->items}; }

/* Goes over only the bits in which keys differ, with about as many digit values as items. */
static void sort_items(buffers *b, int64_t count) {
    if (count <= FEW) {
        sort_few(b->spare, b->items, count);
        swap(b);
        return;
    }
    int64_t least = INT64_MAX;
    uint64_t varying = 0;
    for (int64_t i = 0; i < count; i++) least = gr_min(least, b->items[i].key);
    for (int64_t i = 0; i < count; i++) varying |= (uint64_t)(b->items[i].key - least);
    if (varying == 0) return;
    int shift = __builtin_ctzll(varying), end = 64 - __builtin_clzll(varying);
    int64_t widest = gr_min(WIDEST_DIGIT, 64 - __builtin_clzll((uint64_t)count));
    for (int64_t passes = gr_ceil_div(end - shift, widest); passes > 0; passes--) {
        int width = (int)gr_ceil_div(end - shift, passes);
        sort_by_digit(b->spare, b->items, count, (digit){least, shift, width});
        swap(b);
        shift += width;
    }
}

static int64_t buffer_size(const gr_launch *k) {
    return gr_min(k->in[0]->shape[1], gr_max(2 * k->out[0]->shape[1], SMALLEST_BUFFER));
}

static int64_t items_per_part(const gr_launch *k) { return 2 * buffer_size(k); }

static void load_keys(const gr_launch *k, gr_tile *keys, const char *data, int64_t step,
                      int64_t count) {
    gr_dtype dtype = k->in[0]->dtype;
    gr_load_run(keys, gr_is_float(dtype) ? GR_FLOAT64 : GR_INT64, data, dtype, step, count);
    if (gr_is_float(dtype))
        for (int64_t i = 0; i < count; i++) keys->i64[i] = key_of(keys->f64[i]);
    if (((const gr_sort_attrs *)k->attrs)->descending)
        for (int64_t i = 0; i < count; i++) keys->i64[i] = ~keys->i64[i];
}

static const item *sort_line(const gr_launch *k, const char *data, item *workspace) {
    const gr_view *x = k->in[0];
    int64_t length = x->shape[1], step = x->shape[2] * gr_dtype_size(x->dtype);
    int64_t wanted = k->out[0]->shape[1], capacity = buffer_size(k), held = 0, threshold = 0;
    buffers b = {workspace, workspace + capacity};
    gr_tile keys;
    for (int64_t first = 0; first < length; first += GR_TILE) {
        int64_t count = gr_min(GR_TILE, length - first), i = 0;
        load_keys(k, &keys, data + first * step, step, count);
        for (; i < count && first + i < capacity; i++)
            b.items[held++] = (item){keys.i64[i], first + i};
        while (i < count) {
            if (held == capacity) {
                sort_items(&b, held);
                held = wanted;
                threshold = b.items[wanted - 1].key;
            }
            while (i < count && keys.i64[i] >= threshold) i++;
            if (i < count) b.items[held++] = (item){keys.i64[i], first + i};
            i++;
        }
    }
    sort_items(&b, held);
    return b.items;
}

static void sort_part(void *launch, gr_part part) {
    const gr_launch *k = launch;
    const gr_view *x = k->in[0];
    int64_t *out = k->out[0]->data, count = k->out[0]->shape[1], inner = x->shape[2];
    item *workspace = (item *)k->workspace + part.index * items_per_part(k);
    gr_range lines = gr_share(x->shape[0] * inner, 1, part);
    for (int64_t line = lines.begin; line < lines.end; line++) {
        int64_t outer = line / inner, column = line % inner;
        int64_t first = (outer * x->shape[1] * inner + column) * gr_dtype_size(x->dtype);
        const item *items = sort_line(k, (const char *)x->data + first, workspace);
        for (int64_t i = 0; i < count; i++)
            out[(outer * count + i) * inner + column] = items[i].index;
    }
}

static int parts_for(const gr_launch *k) {
    const gr_view *x = k->in[0];
    return (int)gr_min(gr_parts(k, 8 * gr_count(x)), x->shape[0] * x->shape[2]);
}

static gr_kernel_needs prepare(const gr_launch *k) {
    return (gr_kernel_needs){.workspace =
                                 (size_t)(parts_for(k) * items_per_part(k)) * sizeof(item)};
}

static void sort_middle(const gr_launch *k) { gr_parallel(parts_for(k), sort_part, (void *)k); }

GR_CPU_KERNEL(sort_middle, GR_ONLY(GR_INT64), sort_middle, prepare);
