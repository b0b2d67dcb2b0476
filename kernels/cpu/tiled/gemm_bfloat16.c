/* The bfloat16 GEMM, where AVX-512 has an instruction that multiplies two pairs and adds both.
 *
 * Two neighbours along the depth are as wide as a float. Seen that way, the operands are float
 * matrices of half the depth, and the float32 GEMM's blocking, packing and tiles all serve. */
#include "kernels/common/half.h"
#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/gemm.h"

#if GR_ISA == GR_ISA_AVX512

/* An operand as matrices of pairs. Its lines are the rows of A, or the columns of B. */
typedef struct operand {
    const gr_view *halves;
    gr_view pairs;
    int64_t matrices, lines, depth;
    int64_t line_step, depth_step; /* in `halves` */
    int64_t space;                 /* the floats of its copy: 0 if it is used in place */
} operand;

typedef struct job {
    const gr_launch *k;
    operand operands[2];
    gr_view sums;
    const gr_view *views[4];
    gr_launch inner;
} job;

static bool is_paired(const operand *o, int depth_axis) {
    bool even = o->depth_step == 1 && o->depth % 2 == 0 && o->line_step % 2 == 0;
    for (int i = 0; i < o->halves->rank; i++)
        even &= i == depth_axis || o->halves->stride[i] % 2 == 0;
    return even;
}

/* A copy keeps the operand's orientation: row-major or transposed. */
static operand operand_of(const gr_view *x, bool is_b) {
    int depth_axis = x->rank - 1 - is_b, line_axis = x->rank - 2 + is_b;
    int64_t steps[2];
    gr_matrix_strides(x, &steps[0], &steps[1]);
    operand o = {x,
                 *x,
                 gr_product_of(x->shape, x->rank - 2),
                 x->shape[line_axis],
                 x->shape[depth_axis],
                 steps[is_b],
                 steps[!is_b]};
    int64_t pairs = o.pairs.shape[depth_axis] = gr_ceil_div(o.depth, 2);
    if (is_paired(&o, depth_axis)) {
        for (int i = 0; i < x->rank; i++)
            o.pairs.stride[i] = i == depth_axis ? 1 : x->stride[i] / 2;
        return o;
    }
    o.pairs.stride[depth_axis] = o.depth_step == 1 ? 1 : o.lines;
    o.pairs.stride[line_axis] = o.depth_step == 1 ? pairs : 1;
    o.space = pairs * o.lines;
    for (int i = x->rank - 3; i >= 0; o.space *= x->shape[i--]) o.pairs.stride[i] = o.space;
    o.space = gr_round_up(o.space, LANES);
    return o;
}

static void copy_part(void *context, gr_part part) {
    const operand *o = context;
    int64_t pairs = gr_ceil_div(o->depth, 2), lines = o->lines,
            runs = o->depth_step == 1 ? lines : pairs;
    for (gr_range r = gr_share(o->matrices * runs, 1, part); r.begin < r.end; r.begin++) {
        const uint16_t *from = (const uint16_t *)o->halves->data +
                               gr_batch_offset(o->halves, o->halves, r.begin / runs);
        int64_t run = r.begin % runs;
        if (o->depth_step == 1) {
            uint32_t *to = (uint32_t *)o->pairs.data + r.begin * pairs;
            to[pairs - 1] = 0;
            memcpy(to, from + run * o->line_step, (size_t)o->depth * sizeof *from);
        } else {
            uint32_t *to = (uint32_t *)o->pairs.data + r.begin * lines;
            bool alone = 2 * run + 1 == o->depth;
            const uint16_t *first = from + 2 * run * o->depth_step,
                           *second = alone ? first : first + o->depth_step;
            for (int64_t i = 0; i < lines; i++)
                to[i] = first[i] | (alone ? 0 : (uint32_t)second[i] << 16);
        }
    }
}

static void round_part(void *context, gr_part part) {
    const job *j = context;
    const uint16_t *bias = j->k->in[2] ? j->k->in[2]->data : NULL;
    int64_t columns = j->sums.shape[j->sums.rank - 1];
    for (gr_range r = gr_share(gr_count(&j->sums) / columns, 1, part); r.begin < r.end; r.begin++) {
        const float *sums = (const float *)j->sums.data + r.begin * columns;
        uint16_t *to = (uint16_t *)j->k->out[0]->data + r.begin * columns;
        for (int64_t i = 0; i < columns; i++)
            to[i] = gr_to_bfloat16(bias ? sums[i] + gr_from_bfloat16(bias[i]) : sums[i]);
    }
}

/* The workspace holds the float32 sums, the copies, and then the inner GEMM's workspace. */
static int64_t describe(job *j, const gr_launch *k) {
    *j = (job){k,
               {operand_of(k->in[0], false), operand_of(k->in[1], true)},
               *k->out[0],
               {&j->operands[0].pairs, &j->operands[1].pairs, NULL, &j->sums},
               *k};
    j->inner.in = j->views;
    j->inner.out = j->views + 3;
    return gr_round_up(gr_count(&j->sums), LANES);
}

static gr_kernel_needs prepare(const gr_launch *k) {
    job j;
    int64_t floats = describe(&j, k);
    floats += j.operands[0].space + j.operands[1].space + gr_blocked_gemm_space(&j.inner);
    return (gr_kernel_needs){.workspace = (size_t)floats * sizeof(float)};
}

static void gemm(const gr_launch *k) {
    job j;
    float *space = (float *)k->workspace + describe(&j, k);
    j.sums.data = k->workspace;
    for (operand *o = j.operands; o < j.operands + 2; space += o++->space) {
        if (o->space == 0) continue;
        o->pairs.data = space;
        gr_parallel(gr_parts(k, o->space), copy_part, o);
    }
    j.inner.workspace = space;
    gr_blocked_gemm(&j.inner);
    gr_parallel(gr_parts(k, gr_count(&j.sums)), round_part, &j);
}

GR_CPU_KERNEL(product, GR_ONLY(GR_BFLOAT16), gemm, prepare);

#endif
