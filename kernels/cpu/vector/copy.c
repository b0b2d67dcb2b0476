/* The copy kernel: any dtype and layout to any other, with broadcasting. And flip, which is one. */
#include "kernels/cpu/vector/planes.h"

enum { TO, FROM };
enum { SIDE = 64 }; /* a transposed square of this side stays in the first-level cache */

typedef struct job {
    gr_loop loop;
    int64_t blocks;
    gr_dtype to, from;
} job;

/* The narrowest compute dtype that holds every value of the source. */
static gr_dtype carrier(gr_dtype from) {
    return from == GR_INT32 || from == GR_INT64 ? GR_INT64
           : from == GR_FLOAT64                 ? GR_FLOAT64
                                                : GR_FLOAT32;
}

static void convert(const gr_plane *to, const gr_plane *from) {
    gr_dtype compute = carrier(from->dtype);
    gr_tile tile;
    if (gr_is_array(from, compute)) {
        gr_store_plane(to, from->data, compute);
    } else if (gr_is_array(to, gr_compute_dtype(to->dtype))) {
        gr_load_plane(to->data, to->dtype, from);
    } else {
        gr_load_plane(&tile, compute, from);
        gr_store_plane(to, &tile, compute);
    }
}

static void copy_part(void *context, gr_part part) {
    const job *j = context;
    gr_block block;
    for (gr_first_block(&j->loop, gr_share(j->blocks, 1, part), &block); block.left;
         gr_next_block(&j->loop, &block)) {
        gr_plane to = gr_plane_of(&j->loop, &block, TO, j->to);
        gr_plane from = gr_plane_of(&j->loop, &block, FROM, j->from);
        if (j->to == j->from) gr_move_plane(&to, &from);
        else convert(&to, &from);
    }
}

static void copy_from(const gr_launch *k, const gr_view *source) {
    job j;
    j.to = k->out[0]->dtype;
    j.from = source->dtype;
    gr_loop_over(&j.loop, (const gr_view *[]){k->out[0], source}, 2);
    j.blocks = gr_cut_loop(&j.loop, j.to == j.from ? SIDE : GR_TILE_SIDE);
    gr_parallel(gr_parts(k, j.loop.count), copy_part, &j);
}

static void copy(const gr_launch *k) {
    gr_view source = *k->in[0];
    gr_dtype dtype = k->out[0]->dtype;
    int64_t value;
    if (gr_count(&source) == 1 && source.dtype != dtype) { /* a fill converts its value once */
        gr_tile tile;
        gr_load_run(&tile, carrier(source.dtype), source.data, source.dtype, 0, 1);
        gr_store_run(&value, dtype, 0, &tile, carrier(source.dtype), 1);
        source.data = &value;
        source.dtype = dtype;
    }
    copy_from(k, &source);
}

GR_CPU_KERNEL(copy, GR_ANY_DTYPE, copy);

/* The attributes are the set of axes to reverse. The source is read backwards from their ends. */
static void reverse_axes(const gr_launch *k) {
    gr_view source = *k->in[0];
    for (int axis = 0; axis < source.rank; axis++) {
        if (!(*(const unsigned *)k->attrs >> axis & 1)) continue;
        source.data = (char *)source.data +
                      (source.shape[axis] - 1) * source.stride[axis] * gr_dtype_size(source.dtype);
        source.stride[axis] *= -1;
    }
    copy_from(k, &source);
}

GR_CPU_KERNEL(reverse_axes, GR_ANY_DTYPE, reverse_axes);
