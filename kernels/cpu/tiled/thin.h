/* Float32 products with only a few rows or columns, such as a matrix times a vector. */
#ifndef GRAIN_CPU_THIN_H
#define GRAIN_CPU_THIN_H

#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiled/panel.h"

#define gr_is_thin PER_ISA(gr_is_thin)
bool gr_is_thin(const gr_launch *k);
/* The floats of workspace that it needs. */
#define gr_thin_space PER_ISA(gr_thin_space)
int64_t gr_thin_space(const gr_launch *k);
#define gr_thin_product PER_ISA(gr_thin_product)
void gr_thin_product(const gr_launch *k);

/* Adds the bias and the epilogue to the sums of some columns of a product, and stores them in the
 * row that starts at offset `row`. */
static inline void gr_finish_row(const gr_launch *k, const float *sums, int64_t row,
                                 gr_range columns) {
    gr_epilogue epilogue = gr_epilogue_of(k);
    for (int64_t i = columns.begin; i < columns.end; i += LANES) {
        int64_t left = columns.end - i;
        vec y = vec_load_upto(sums + i - columns.begin, left);
        if (k->in[2]) y += vec_load_upto((const float *)k->in[2]->data + i, left);
        vec_store_upto((float *)k->out[0]->data + row + i, gr_finish(epilogue, y, row + i, left),
                       left);
    }
}

#endif
