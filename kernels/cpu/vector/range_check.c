/* Finding a value outside a range, in a row-major tensor of any dtype. */
#include "kernels/cpu/backend.h"
#include "kernels/cpu/convert.h"

static void within(const gr_launch *k) {
    const gr_range_attrs *range = k->attrs;
    const gr_view *x = k->in[0];
    int64_t size = gr_dtype_size(x->dtype), total = gr_count(x);
    *(bool *)k->out[0]->data = true;
    for (int64_t first = 0; first < total; first += GR_TILE) {
        int64_t count = gr_min(GR_TILE, total - first);
        gr_tile tile;
        gr_load_run(&tile, GR_FLOAT64, (const char *)x->data + first * size, x->dtype, size, count);
        int64_t inside = 0; /* a loop with no exit vectorises */
        for (int64_t i = 0; i < count; i++)
            inside += (tile.f64[i] >= range->low) & (tile.f64[i] <= range->high);
        for (int64_t i = 0; inside < count; i++) {
            if (tile.f64[i] >= range->low && tile.f64[i] <= range->high) continue;
            *k->fault =
                (gr_fault){GR_OUT_OF_RANGE, tile.f64[i], x->rank ? first + i : -1, range->rule};
            return;
        }
    }
}

GR_CPU_KERNEL(within, GR_ONLY(GR_BOOL), within);
