/* Rotary position embedding. The sines and cosines of a position cost more than turning a row, so
 * they are computed once for all the rows that share the position, such as a token's heads. */
#include "kernels/attrs/attention.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/vector/vec.h"

enum { X, POSITIONS, FREQUENCIES, OUT = FREQUENCIES, OPERANDS };

/* Some of the axes before the last, from the innermost, with each operand's steps in bytes. */
typedef struct axes {
    int count;
    int64_t total, size[GR_MAX_RANK], step[GR_MAX_RANK][OPERANDS];
} axes;

typedef struct job {
    const gr_launch *k;
    axes varying, shared; /* those along which the position changes, and the others */
    int64_t width, pairs;
} job;

/* A place along some axes, and the element of each operand there. */
typedef struct cursor {
    int64_t index[GR_MAX_RANK];
    char *at[OPERANDS];
} cursor;

/* After the last place comes the first again. */
GR_INLINE void advance(const axes *a, int64_t *index, char **at) {
    for (int axis = 0; axis < a->count; axis++) {
        bool wraps = ++index[axis] == a->size[axis];
        for (int i = 0; i < OPERANDS; i++)
            at[i] += a->step[axis][i] * (wraps ? 1 - a->size[axis] : 1);
        if (!wraps) return;
        index[axis] = 0;
    }
}

static cursor cursor_at(const job *j, int64_t place) {
    cursor c = {.at = {j->k->in[X]->data, j->k->in[POSITIONS]->data, j->k->out[0]->data}};
    for (int axis = 0; place > 0; place /= j->varying.size[axis++]) {
        c.index[axis] = place % j->varying.size[axis];
        for (int i = 0; i < OPERANDS; i++) c.at[i] += c.index[axis] * j->varying.step[axis][i];
    }
    return c;
}

/* One entry for each pair; or, if interleaved, for each element, with the first sine negated. */
typedef struct turns {
    _Alignas(64) float cosines[GR_TILE], sines[GR_TILE];
} turns;

static void find_turns(const job *j, int64_t position, turns *t) {
    const gr_rope_attrs *a = j->k->attrs;
    const float *frequencies = j->k->in[FREQUENCIES]->data;
    float scale = (float)a->scale, signed_scale = a->reversed ? -scale : scale;
    for (int64_t i = 0; i < j->pairs; i += LANES) {
        vec angles = (float)position * vec_load_upto(frequencies + i, j->pairs - i);
        vec_store(t->cosines + i, vec_cos(angles) * scale);
        vec_store(t->sines + i, vec_sin(angles) * signed_scale);
    }
    for (int64_t i = j->pairs - 1; a->interleaved && i >= 0; i--) {
        t->cosines[2 * i] = t->cosines[2 * i + 1] = t->cosines[i];
        t->sines[2 * i + 1] = t->sines[i];
        t->sines[2 * i] = -t->sines[2 * i + 1];
    }
}

GR_INLINE vec swap_neighbours(vec x) {
    vec swapped = x;
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) swapped[i] = x[i ^ 1];
    return swapped;
}

/* `to` may be `from`. */
GR_INLINE void turn_row(const job *j, const turns *t, const float *from, float *to) {
    int64_t pairs = j->pairs;
    if (((const gr_rope_attrs *)j->k->attrs)->interleaved) {
        EACH_VECTOR(0, 2 * pairs, {
            vec x = vec_load_upto(from + c, left);
            vec other = swap_neighbours(x) * vec_load(t->sines + c);
            vec_store_upto(to + c, vec_fma(x, vec_load(t->cosines + c), other), left);
        });
    } else {
        EACH_VECTOR(0, pairs, {
            vec x = vec_load_upto(from + c, left), y = vec_load_upto(from + pairs + c, left);
            vec cosine = vec_load(t->cosines + c), sine = vec_load(t->sines + c);
            vec_store_upto(to + c, vec_fma(x, cosine, -y * sine), left);
            vec_store_upto(to + pairs + c, vec_fma(y, cosine, x * sine), left);
        });
    }
    EACH_VECTOR(2 * pairs, j->width, vec_store_upto(to + c, vec_load_upto(from + c, left), left));
}

static void rotate_part(void *context, gr_part part) {
    const job *j = context;
    const gr_view *x = j->k->in[X];
    int64_t size = gr_dtype_size(x->dtype), step = x->stride[x->rank - 1] * size;
    int64_t shared_index[GR_MAX_RANK] = {0};
    gr_range share = gr_share(j->varying.total, 1, part);
    cursor c = cursor_at(j, share.begin);
    turns t;
    gr_tile row;
    for (int64_t place = share.begin; place < share.end; place++) {
        find_turns(j, *(const int64_t *)c.at[POSITIONS], &t);
        for (int64_t i = 0; i < j->shared.total; i++) {
            if (x->dtype == GR_FLOAT32 && step == size) {
                turn_row(j, &t, (const float *)c.at[X], (float *)c.at[OUT]);
            } else {
                gr_load_run(&row, GR_FLOAT32, c.at[X], x->dtype, step, j->width);
                turn_row(j, &t, row.f32, row.f32);
                gr_store_run(c.at[OUT], x->dtype, size, &row, GR_FLOAT32, j->width);
            }
            advance(&j->shared, shared_index, c.at);
        }
        advance(&j->varying, c.index, c.at);
    }
}

static void rotate_pairs(const gr_launch *k) {
    const gr_view *x = k->in[X], *positions = k->in[POSITIONS];
    int64_t size = gr_dtype_size(x->dtype);
    job j = {k, {.total = 1}, {.total = 1}, x->shape[x->rank - 1], k->in[FREQUENCIES]->shape[0]};
    for (int axis = x->rank - 2, own = positions->rank - 1; axis >= 0; axis--, own--) {
        if (x->shape[axis] == 1) continue;
        int64_t stride = own >= 0 && positions->shape[own] > 1 ? positions->stride[own] : 0;
        axes *a = stride ? &j.varying : &j.shared;
        a->step[a->count][X] = x->stride[axis] * size;
        a->step[a->count][POSITIONS] = stride * (int64_t)sizeof(int64_t);
        a->step[a->count][OUT] = k->out[0]->stride[axis] * size;
        a->total *= a->size[a->count++] = x->shape[axis];
    }
    int parts = gr_parts(k, gr_count(x) + 8 * j.pairs * j.varying.total);
    gr_parallel((int)gr_min(parts, j.varying.total), rotate_part, &j);
}

static gr_kernel_needs prepare(const gr_launch *k) {
    const gr_view *x = k->in[X];
    return (gr_kernel_needs){.refusal =
                                 x->shape[x->rank - 1] > GR_TILE ? "a row is too wide" : NULL};
}

GR_CPU_KERNEL(rotate_pairs, GR_FLOATS & ~GR_ONLY(GR_FLOAT64), rotate_pairs, prepare);
