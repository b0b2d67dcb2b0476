/* The levels of vmap, and the hidden axes of its tensors. */
#include "runtime/core/mapped.h"

#include <stdatomic.h>

#include "runtime/core/context.h"
#include "runtime/core/error.h"
#include "runtime/core/layout.h"

static bool check_depth(int count) {
    return GR_REQUIRE(count < GR_MAX_LEVELS, "at most %d vmaps can be nested", GR_MAX_LEVELS);
}

int64_t gr_open_level(int64_t size, bool samples_draw_alike) {
    static atomic_int_fast64_t opened;
    gr_context *c = gr_current_context();
    if (!check_depth(c->n_levels)) return 0;
    c->levels[c->n_levels] = (gr_level){++opened, size, samples_draw_alike, c->region};
    return c->levels[c->n_levels++].number;
}

void gr_close_level(void) {
    gr_context *c = gr_current_context();
    if (c->n_levels > 0) c->n_levels--;
}

bool gr_is_open_level(int64_t level) {
    const gr_context *c = gr_current_context();
    for (int i = 0; i < c->n_levels; i++)
        if (c->levels[i].number == level) return true;
    return false;
}

const gr_mapped_axis *gr_find_mapped(const gr_tensor *x, int64_t level) {
    for (int i = 0; x && i < x->n_mapped; i++)
        if (x->mapped[i].level == level) return &x->mapped[i];
    return NULL;
}

void gr_add_mapped(gr_tensor *x, gr_mapped_axis axis) {
    if (gr_failed() || gr_find_mapped(x, axis.level) || !check_depth(x->n_mapped)) return;
    int place = x->n_mapped++;
    for (; place > 0 && x->mapped[place - 1].level > axis.level; place--)
        x->mapped[place] = x->mapped[place - 1];
    x->mapped[place] = axis;
}

gr_tensor *gr_expose(const gr_tensor *x, gr_mapped_axis axis) {
    const gr_mapped_axis *own = gr_find_mapped(x, axis.level);
    gr_ints shape = gr_shape(x);
    gr_ints_insert(&shape, 0, axis.size);
    gr_tensor *y = gr_describe(shape, x->dtype, x->device);
    if (gr_failed()) return y;
    y->stride[0] = own ? own->stride : 0;
    for (int i = 0; i < x->rank; i++) y->stride[i + 1] = x->stride[i];
    for (int i = 0; i < x->n_mapped; i++)
        if (&x->mapped[i] != own) y->mapped[y->n_mapped++] = x->mapped[i];
    gr_set_storage(y, x->storage, x->offset);
    return y;
}

gr_tensor *gr_hide(const gr_tensor *x, int64_t level) {
    gr_tensor *y = gr_alias(x);
    if (gr_failed() || !GR_REQUIRE(x->rank > 0 && !gr_find_mapped(x, level),
                                   "a tensor of shape %s has no axis to map", gr_shape_text(x)))
        return gr_poison();
    gr_add_mapped(y, (gr_mapped_axis){level, x->shape[0], x->stride[0]});
    y->rank--;
    for (int i = 0; i < y->rank; i++) {
        y->shape[i] = x->shape[i + 1];
        y->stride[i] = x->stride[i + 1];
    }
    return y;
}

gr_tensor *gr_expose_all(const gr_tensor *x) {
    gr_tensor *y = gr_alias(x);
    while (y->n_mapped > 0) y = gr_expose(y, y->mapped[y->n_mapped - 1]);
    return y;
}
