/* Moving planes. The rows are often short, so no row costs a call, or a loop over its remainder. */
#include "kernels/cpu/vector/planes.h"

#include "kernels/cpu/vector/transpose.h"

typedef uint64_t pattern __attribute__((vector_size(sizeof(vec))));

GR_INLINE pattern repeated(const char *element, int64_t size) {
    static const uint64_t copies[] = {
        [1] = 0x0101010101010101, [2] = 0x0001000100010001, [4] = 0x0000000100000001, [8] = 1};
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)size);
    return size == 4 ? (pattern)((ivec){0} + (int32_t)bits) : (pattern){0} + bits * copies[size];
}

GR_INLINE void copy_rows(gr_plane to, gr_plane from, int64_t size, bool fills, int64_t piece) {
    int64_t bytes = to.columns * size;
    bool wide = piece == sizeof(vec);
    for (int64_t row = 0; row < to.rows;
         row++, to.data += to.row_step, from.data += from.row_step) {
        pattern filler = fills ? repeated(from.data, size) : (pattern){0};
        if (wide && !fills) gr_copy_row(to.data, from.data, bytes);
        else if (wide && bytes >= GR_LONG_ROW && !filler[0]) memset(to.data, 0, (size_t)bytes);
        else gr_copy_pieces(to.data, fills ? (char *)&filler : from.data, bytes, piece, !fills);
    }
}

GR_INLINE void move_dense_rows(gr_plane to, gr_plane from, int64_t size, bool fills) {
    int64_t bytes = to.columns * size;
    if (bytes >= (int64_t)sizeof(vec)) copy_rows(to, from, size, fills, sizeof(vec));
    else if (bytes >= 16) copy_rows(to, from, size, fills, 16);
    else if (bytes >= 8) copy_rows(to, from, size, fills, 8);
    else copy_rows(to, from, size, fills, size);
}

GR_INLINE void move_each(char *restrict to, int64_t step, const char *restrict from,
                         int64_t from_step, int64_t size, int64_t count) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) memcpy(to + i * step, from + i * from_step, (size_t)size);
}

GR_INLINE void move_elements(gr_plane to, gr_plane from, int64_t step, int64_t from_step,
                             int64_t size) {
    for (int64_t row = 0; row < to.rows; row++)
        move_each(to.data + row * to.row_step, step, from.data + row * from.row_step, from_step,
                  size, to.columns);
}

GR_INLINE gr_plane transposed(gr_plane x) {
    return (gr_plane){x.data, x.dtype, x.rows, x.columns, x.row_step, x.step};
}

/* Inlined for each size, so that every memcpy becomes one move. */
GR_INLINE void move(gr_plane to, gr_plane from, int64_t size) {
    bool dense = to.step == size;
    if (dense && from.step == size) {
        move_dense_rows(to, from, size, false);
    } else if (dense && from.step == 0) {
        move_dense_rows(to, from, size, true);
    } else if (dense && from.step == -size && to.columns >= LANES) {
        move_elements(to, from, size, -size, size);
    } else if (dense && size == 4 && from.row_step == size && gr_min(to.rows, to.columns) >= 8) {
        gr_transpose_floats((float *)to.data, to.row_step / size, (float *)from.data,
                            from.step / size, to.columns, to.rows);
    } else {
        if (to.rows > to.columns) to = transposed(to), from = transposed(from);
        move_elements(to, from, to.step, from.step, size);
    }
}

void gr_move_plane(const gr_plane *to, const gr_plane *from) {
    int64_t size = gr_dtype_size(to->dtype);
    if (to->data == from->data && to->step == from->step && to->row_step == from->row_step) return;
    if (size == 4) move(*to, *from, 4);
    else if (size == 8) move(*to, *from, 8);
    else if (size == 2) move(*to, *from, 2);
    else move(*to, *from, 1);
}

static gr_plane array_like(const gr_plane *x, const void *data) {
    int64_t size = gr_dtype_size(x->dtype);
    return (gr_plane){(char *)data, x->dtype, x->columns, x->rows, size, x->columns * size};
}

void gr_load_plane(void *dense, gr_dtype compute, const gr_plane *source) {
    gr_tile compact;
    gr_plane run = *source;
    if (!gr_is_run(source)) {
        run = array_like(source, source->dtype == compute ? dense : &compact);
        gr_move_plane(&run, source);
    }
    if (run.data != dense)
        gr_load_run(dense, compute, run.data, run.dtype, run.step, run.rows * run.columns);
}

void gr_store_plane(const gr_plane *target, const void *dense, gr_dtype compute) {
    gr_tile compact;
    gr_plane run = gr_is_run(target)
                       ? *target
                       : array_like(target, target->dtype == compute ? dense : &compact);
    if (run.data != dense)
        gr_store_run(run.data, run.dtype, run.step, dense, compute, run.rows * run.columns);
    if (!gr_is_run(target)) gr_move_plane(target, &run);
}
