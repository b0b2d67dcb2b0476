/* The micro-kernel's family of register tiles, and the packing that feeds it. */
#include "kernels/cpu/tiled/micro_kernel.h"

#include "kernels/cpu/vector/transpose.h"

enum { MAX_ROWS = 8 };

/* c + a b for both bfloat16 halves of each lane. The instruction is named here, not through an
 * intrinsic, so that the compiler takes no licence to use that extension anywhere else. */
GR_INLINE vec vec_fma_pairs(vec a, vec b, vec c) {
#ifdef __AVX512F__
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#else
    c = vec_fma((vec)((ivec)a & -0x10000), (vec)((ivec)b & -0x10000), c);
    return vec_fma((vec)((ivec)a * 0x10000), (vec)((ivec)b * 0x10000), c);
#endif
}

/* Where a tile lies, and its kind. The last three are constants wherever the functions below
 * are inlined, so the sums stay in registers. */
typedef struct tile {
    int64_t row, column;
    int rows, vectors;
    bool pairs;
} tile;

#define EACH_SUM(statement)                                                                        \
    UNROLLED for (int i = 0; i < t.rows; i++) UNROLLED for (int64_t v = 0; v < t.vectors; v++) {   \
        __attribute__((unused)) int64_t at = c_rows[i] + t.column + v * LANES,                     \
                                        left = v < t.vectors - 1 ? LANES : last;                   \
        statement;                                                                                 \
    }

/* The slow path for tiny addends: applies the bias and the epilogue to sums that are stored. */
static __attribute__((noinline, cold)) void
finish_stored(const gr_micro_gemm *p, int64_t row, int64_t rows, int64_t column, int64_t columns) {
    for (int64_t i = 0; i < rows; i++)
        gr_finish_stored(p->epilogue, p->c, p->bias ? p->bias + column : NULL,
                         p->c_rows[row + i] + column, columns);
}

/* `last` is how many columns the last vector holds. */
GR_INLINE void store_tile(const gr_micro_gemm *p, tile t, int64_t last, vec sums[][PANEL_VECTORS]) {
    float *c = p->c;
    const int64_t *c_rows = p->c_rows + t.row;
    gr_epilogue e = p->epilogue;
    if (p->accumulate) EACH_SUM(sums[i][v] += vec_load_upto(c + at, left));
    if (e.addend) {
        /* A loop, since the compiler would keep unrolled loads for below, and spill the sums. */
        ivec tiny = {0};
#pragma GCC unroll 1
        for (int i = 0; i < t.rows; i++)
            UNROLLED for (int64_t v = 0; v < t.vectors; v++) tiny |= gr_tiny_lanes(
                e.addend + c_rows[i] + t.column + v * LANES, v < t.vectors - 1 ? LANES : last);
        if (__builtin_expect(true_lanes(tiny) != 0, 0)) {
            EACH_SUM(vec_store_upto(c + at, sums[i][v], left));
            return finish_stored(p, t.row, t.rows, t.column, (t.vectors - 1L) * LANES + last);
        }
    }
    if (p->bias) EACH_SUM(sums[i][v] += vec_load_upto(p->bias + t.column + v * LANES, left));
    if (e.addend) EACH_SUM(sums[i][v] += vec_load_upto(e.addend + at, left));
    if (e.relu_out)
        EACH_SUM(sums[i][v] = vec_relu_grad(sums[i][v], vec_load_upto(e.relu_out + at, left)));
    if (e.relu) EACH_SUM(sums[i][v] = vec_relu(sums[i][v]));
    EACH_SUM(vec_store_upto(c + at, sums[i][v], left));
}

/* rows x vectors multiply-adds, for only rows + vectors loads. */
GR_INLINE void multiply_step(tile t, const float **a, int64_t at, const float *b,
                             vec sums[][PANEL_VECTORS]) {
    vec row[PANEL_VECTORS];
    UNROLLED for (int64_t v = 0; v < t.vectors; v++) row[v] = vec_load(b + v * LANES);
    UNROLLED for (int i = 0; i < t.rows; i++) {
        vec factor = vec_of(a[i][at]);
        UNROLLED for (int v = 0; v < t.vectors; v++) sums[i][v] =
            t.pairs ? vec_fma_pairs(factor, row[v], sums[i][v])
                    : vec_fma(factor, row[v], sums[i][v]);
    }
}

GR_INLINE void prefetch_b(gr_prefetch *f) {
    if (f->runs == 0) return;
    int64_t at = f->done, end = gr_min(f->length, at + f->lines * CACHE_LINE);
    for (; at < end; at += CACHE_LINE) __builtin_prefetch(f->run + at, 0, 2);
    f->done = at;
    if (at < f->length) return;
    f->done = 0;
    f->run += f->stride;
    f->runs--;
}

/* Asks for what PREFETCH_STEPS steps will read, `ahead` floats on from each of the tile's rows. */
GR_INLINE void prefetch_a(tile t, const float **a, int64_t ahead) {
    UNROLLED for (int i = 0; i < t.rows; i++) {
        UNROLLED for (size_t at = 0; at < PREFETCH_STEPS; at += CACHE_LINE / sizeof(float))
            __builtin_prefetch(a[i] + ahead + at, 0, 2);
    }
}

GR_INLINE void multiply_tile(const gr_micro_gemm *p, tile t) {
    vec sums[MAX_ROWS][PANEL_VECTORS];
    const float *a[MAX_ROWS], *b = p->b + t.column * (p->b_row ? 1 : p->depth);
    UNROLLED for (int i = 0; i < t.rows; i++) {
        a[i] = p->a + p->a_rows[t.row + i];
        UNROLLED for (int v = 0; v < t.vectors; v++) sums[i][v] = (vec){0};
    }

    const int64_t *at = p->a_depths, *end = at + p->depth;
    int64_t step = p->b_row ? p->b_row : (int64_t)t.vectors * LANES;
    if (t.rows >= TILE_ROWS && !t.pairs && p->prefetch) {
        /* The last tile of a strip fetches the rows of the next strip. */
        int64_t below = t.column + PANEL >= p->columns ? p->prefetch->a_row * t.rows : 0;
        while (end - at >= PREFETCH_STEPS) {
            prefetch_b(p->prefetch);
            if (below) prefetch_a(t, a, *at + below);
#pragma GCC unroll 2
            for (const int64_t *stop = at + PREFETCH_STEPS; at < stop; at++, b += step)
                multiply_step(t, a, *at, b, sums);
        }
    }
    if (t.pairs) { /* NOLINT(bugprone-branch-clone): unrolled, these would spill */
        for (; at < end; at++, b += step) multiply_step(t, a, *at, b, sums);
    } else {
#pragma GCC unroll 2
        for (; at < end; at++, b += step) multiply_step(t, a, *at, b, sums);
    }
    int64_t last = p->columns - t.column - (int64_t)(t.vectors - 1) * LANES;
    if (last < LANES) store_tile(p, t, last, sums);
    else store_tile(p, t, LANES, sums);
}

/* A few rows of A stay in the first-level cache while the panels pass them. */
GR_INLINE void multiply_strip(const gr_micro_gemm *p, tile t, int rows, int64_t end) {
    for (t.rows = rows; t.column < end; t.column += PANEL) multiply_tile(p, t);
}

/* A narrow panel takes taller tiles, to keep enough independent sums in flight. */
GR_INLINE void multiply_rows(const gr_micro_gemm *p, gr_range columns, int vectors, bool pairs) {
    int tall = vectors == PANEL_VECTORS ? TILE_ROWS : MAX_ROWS;
    int64_t rows = p->rows;
    tile t = {.column = columns.begin, .vectors = vectors, .pairs = pairs};
    /* Two tiles of 4 beat one of 6 and one of 2, whose few sums wait on each other. */
    for (; t.row + tall <= rows && (tall != TILE_ROWS || rows - t.row != 8); t.row += tall)
        multiply_strip(p, t, tall, columns.end);
    for (; t.row + 4 <= rows; t.row += 4) multiply_strip(p, t, 4, columns.end);
    if (rows - t.row == 3) multiply_strip(p, t, 3, columns.end);
    else if (rows - t.row == 2) multiply_strip(p, t, 2, columns.end);
    else if (rows - t.row == 1) multiply_strip(p, t, 1, columns.end);
}

GR_INLINE void multiply_columns(const gr_micro_gemm *p, bool pairs) {
    int64_t width = gr_panel_width(p->columns), narrow = width % PANEL;
    gr_range rest = {width - narrow, width};
    if (rest.begin > 0) multiply_rows(p, (gr_range){0, rest.begin}, PANEL_VECTORS, pairs);
    if (narrow == LANES) multiply_rows(p, rest, 1, pairs);
#if PANEL_VECTORS == 4
    else if (narrow == 2L * LANES) multiply_rows(p, rest, 2, pairs);
    else if (narrow == 3L * LANES) multiply_rows(p, rest, 3, pairs);
#endif
}

static __attribute__((noinline)) void multiply_all(const gr_micro_gemm *p) {
    if (GR_ISA == GR_ISA_AVX512 && p->pairs) multiply_columns(p, true);
    else multiply_columns(p, false);
}

/* A plan may have fused a separate add into the bias, so a tiny bias must not be flushed. */
static __attribute__((noinline)) void multiply_with_bias(const gr_micro_gemm *p) {
    ivec tiny = {0};
    EACH_VECTOR(0, p->columns, tiny |= gr_tiny_lanes(p->bias + c, left));
    if (!true_lanes(tiny)) return multiply_all(p);
    gr_micro_gemm bare = *p;
    bare.bias = NULL;
    bare.epilogue = (gr_epilogue){0};
    multiply_all(&bare);
    finish_stored(p, 0, p->rows, 0, p->columns);
}

void gr_micro_kernel(const gr_micro_gemm *p) { (p->bias ? multiply_with_bias : multiply_all)(p); }

/* A few rows at a time across all panels, so that reading runs along the rows of b. */
static void pack_rows(float *packed, const float *b, int64_t stride, int64_t depth,
                      int64_t columns) {
    for (int64_t first = 0; first < depth; first += MAX_ROWS) {
        for (int64_t j = 0; j < columns; j += PANEL) {
            int64_t left = columns - j, width = gr_panel_width(gr_min(left, PANEL));
            for (int64_t d = first; d < gr_min(depth, first + MAX_ROWS); d++) {
                float *to = packed + j * depth + d * width;
                const float *from = b + d * stride + j;
                /* Too far for the hardware to guess. */
                __builtin_prefetch(from + 2L * MAX_ROWS * stride);
                if (left >= PANEL) memcpy(to, from, PANEL * sizeof(float));
                else
                    for (int64_t i = 0; i < width; i += LANES)
                        vec_store(to + i, vec_load_upto(from + i, left - i));
            }
        }
    }
}

void gr_pack(float *packed, const float *b, int64_t row_stride, int64_t column_stride,
             int64_t depth, int64_t columns) {
    if (column_stride == 1) {
        pack_rows(packed, b, row_stride, depth, columns);
        return;
    }
    for (int64_t j = 0; j < columns; j += PANEL) {
        int64_t some = gr_min(PANEL, columns - j), width = gr_panel_width(some);
        if (some < width) memset(packed + j * depth, 0, (size_t)(depth * width) * sizeof(float));
        gr_transpose_floats(packed + j * depth, width, b + j * column_stride, column_stride, some,
                            depth);
    }
}
