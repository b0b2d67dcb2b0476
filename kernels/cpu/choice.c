/* Choosing by weight, a row at a time. */
#include "kernels/common/choice.h"

#include <string.h>

#include "kernels/cpu/backend.h"

static gr_kernel_needs prepare(const gr_launch *k) {
    return (gr_kernel_needs){.workspace = 2 * (size_t)gr_categories(k) * sizeof(double)};
}

static void weighted_choice(const gr_launch *k) {
    const gr_choice_attrs *a = k->attrs;
    const double *weights = k->in[0]->data, *draw = k->in[1]->data;
    int64_t *out = k->out[0]->data, count = gr_categories(k);
    double *tree = k->workspace;
    for (int64_t row = 0, rows = gr_count(k->in[0]) / count; row < rows; row++) {
        memcpy(tree + count, weights + row * count, (size_t)count * sizeof(double));
        for (int64_t node = count - 1; node > 0; node--) gr_sum_children(tree, node);
        for (int64_t i = 0; i < a->num_samples; i++, out++) {
            *out = gr_choose(tree, count, *draw++);
            if (!a->replacement) gr_remove_choice(tree, count, *out);
        }
    }
}

GR_CPU_KERNEL(weighted_choice, GR_ONLY(GR_INT64), weighted_choice, prepare);
