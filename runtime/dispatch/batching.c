/* Computing an op for all the samples of a vmap at once.
 *
 * A mapped tensor looks like one sample (core/mapped.h), so most of an op needs no change. A
 * composite decomposes as usual. `infer` checks one sample and declares its outputs, and a view
 * keeps its input's hidden axes. Autograd records the op on one sample, and its vjp runs on mapped
 * gradients. Only a kernel must see all the samples. The first of these that applies serves:
 *
 *   - An elementwise kernel is launched with the hidden axes as leading ones.
 *   - The op's batching rule applies it, or other ops, to the samples together.
 *   - A fused op decomposes.
 *   - A loop applies the op to each sample. */
#include "runtime/dispatch/batching.h"

#include <stdalign.h>
#include <string.h>

#include "runtime/dispatch/operands.h"

gr_mapped_axis gr_batch_axis(const gr_call *c) {
    gr_mapped_axis last = {0};
    for (int i = 0; i < c->n_in; i++) {
        const gr_tensor *x = c->in[i];
        if (x && x->n_mapped && x->mapped[x->n_mapped - 1].level > last.level)
            last = x->mapped[x->n_mapped - 1];
    }
    return last;
}

/* ---- Outputs ---- */

/* Gives a new output the hidden axes of all the inputs, outermost in memory. */
static void lay_out(const gr_call *c, gr_tensor *out) {
    for (int i = 0; i < c->n_in; i++)
        for (int j = 0; c->in[i] && j < c->in[i]->n_mapped; j++)
            gr_add_mapped(out, c->in[i]->mapped[j]);
    uint64_t extent = (uint64_t)gr_numel(out); /* gr_expose refuses any that overflows */
    for (int j = out->n_mapped - 1; j >= 0; extent *= (uint64_t)out->mapped[j--].size)
        out->mapped[j].stride = (int64_t)extent;
}

static void allocate(const gr_call *c, gr_tensor *out) {
    if (out->storage) return;
    lay_out(c, out);
    gr_tensor *all = gr_expose_all(out);
    gr_allocate(all);
    if (!gr_failed()) gr_set_storage(out, all->storage, 0);
}

/* An output that has storage already is a tensor that the op writes in place. */
static bool check_written(const gr_call *c) {
    for (int o = 0; o < c->n_out; o++)
        for (int i = 0; c->out[o]->storage && i < c->n_in; i++)
            for (int j = 0; c->in[i] && j < c->in[i]->n_mapped; j++)
                if (!gr_find_mapped(c->out[o], c->in[i]->mapped[j].level))
                    gr_fail(
                        "inside vmap, the samples cannot each write into a tensor that they "
                        "share; compute a new tensor, or write into zeros_like of a mapped one");
    return !gr_failed();
}

/* Callers may rely on the memory order that `infer` declared, so a result in another is copied. */
bool gr_batch_return(gr_call *c, gr_mapped_axis axis, gr_tensors results) {
    if (gr_failed()) return true;
    if (results.count != c->n_out) return false;
    for (int i = 0; i < c->n_out && !gr_failed(); i++) {
        gr_tensor *out = c->out[i];
        if (out->storage) continue;
        gr_tensor *y = gr_hide(results.at[i], axis.level);
        if (y->dtype == out->dtype && gr_same_shape(y, out) &&
            gr_is_dense_in(y, gr_order_of(out))) {
            gr_set_storage(out, y->storage, y->offset);
            gr_copy_mapped(out, y);
        } else {
            allocate(c, out);
            gr_write(out, y);
        }
    }
    return true;
}

/* ---- Elementwise ops ---- */

/* `x` with every hidden axis of `out`, and then as many axes as `out` has, for broadcasting. */
static gr_tensor *aligned_with(gr_tensor *x, const gr_tensor *out) {
    if (!x || !x->n_mapped) return x;
    gr_tensor *y = gr_alias(x);
    while (y->rank < out->rank && !gr_failed()) y = gr_expose(y, (gr_mapped_axis){.size = 1});
    for (int j = out->n_mapped - 1; j >= 0; j--) {
        gr_mapped_axis axis = out->mapped[j];
        if (!gr_find_mapped(x, axis.level)) axis.size = 1;
        y = gr_expose(y, axis);
    }
    return y;
}

/* This launches the kernel itself. Inferring again would promote dtypes differently, since a
 * mapped scalar has become a vector. */
static bool compute_elementwise(gr_call *c) {
    gr_tensors in = gr_list(c->n_in), out = gr_list(c->n_out);
    for (int i = 0; i < out.count; i++) {
        if (!c->out[i]->storage) lay_out(c, c->out[i]);
        out.at[i] = gr_expose_all(c->out[i]);
    }
    if (gr_failed() ||
        !GR_REQUIRE(!c->target || !gr_overlaps_itself(out.at[0]),
                    "cannot write into a view whose samples share memory; clone it first"))
        return true;
    for (int i = 0; i < in.count; i++) {
        gr_tensor *x = in.at[i] = aligned_with(c->in[i], c->out[0]);
        if (x && c->target && gr_write_clobbers(out.at[0], x)) in.at[i] = gr_clone(x);
    }
    gr_call all = *c;
    all.in = in.at;
    all.out = out.at;
    if (!gr_failed() && !gr_compute(&all)) return false;
    for (int i = 0; i < out.count && !gr_failed(); i++)
        gr_set_storage(c->out[i], out.at[i]->storage, out.at[i]->offset);
    return true;
}

/* ---- Rules ---- */

static bool apply_with_leading_axis(gr_call *c, const void *attrs) {
    gr_mapped_axis axis = gr_batch_axis(c);
    gr_tensors in = gr_list(c->n_in);
    for (int i = 0; i < in.count; i++)
        in.at[i] = c->in[i] && !c->in[i]->is_number ? gr_expose(c->in[i], axis) : c->in[i];
    return gr_batch_return(c, axis, gr_apply_with_hidden(c->op, attrs, in));
}

bool gr_batch_leading(gr_call *c) { return apply_with_leading_axis(c, c->attrs); }

bool gr_batch_along_axis(gr_call *c) {
    if (c->in[0]->rank == 0) return false;
    alignas(max_align_t) int attrs[GR_MAX_ATTRS_SIZE / sizeof(int)];
    memcpy(attrs, c->attrs, c->op->attrs_size);
    attrs[0]++;
    return apply_with_leading_axis(c, attrs);
}

bool gr_batch_by_fill(gr_call *c) {
    for (int i = 0; i < c->n_out; i++) allocate(c, c->out[i]);
    if (!gr_failed() && c->device != GR_META) c->op->fill(c);
    return true;
}

/* The samples of `x` one after another along its first axis. The other axes keep their order in
 * memory, since the op may depend on that. */
static gr_tensor *folded(gr_tensor *x, gr_mapped_axis axis) {
    gr_ints own = gr_order_of(x), order = GR_INTS(0, 1), joined = GR_INTS(0), shape = gr_shape(x);
    for (int i = 0; i < own.count; i++) {
        if (own.at[i] == 0) continue;
        gr_ints_push(&order, own.at[i] + 1);
        gr_ints_push(&joined, own.at[i]);
    }
    gr_tensor *all = gr_expose(x, axis);
    if (gr_failed()) return all;
    all = gr_dense_in(all, order);
    shape.at[0] *= axis.size;
    gr_tensor *y = gr_describe(shape, x->dtype, x->device);
    if (gr_failed()) return y;
    gr_set_order(y, joined);
    gr_set_storage(y, all->storage, all->offset);
    gr_copy_mapped(y, all);
    return y;
}

/* Undoes that, for samples of `rows` each. */
static gr_tensor *unfolded(const gr_tensor *y, gr_mapped_axis axis, int64_t rows) {
    gr_tensor *x = gr_expose(y, (gr_mapped_axis){.size = 1});
    if (gr_failed()) return x;
    x->shape[0] = axis.size;
    x->shape[1] = rows;
    x->stride[0] = rows * x->stride[1];
    return x;
}

bool gr_batch_folded(gr_call *c) {
    gr_mapped_axis axis = gr_batch_axis(c);
    for (int i = 0; i < c->n_in; i++)
        if (!(c->op->batch_first & GR_IN(i)) && gr_find_mapped(c->in[i], axis.level)) return false;
    gr_tensors in = gr_list(c->n_in);
    for (int i = 0; i < in.count; i++)
        in.at[i] = c->in[i] && c->op->batch_first & GR_IN(i) ? folded(c->in[i], axis) : c->in[i];
    gr_tensors results = gr_apply_with_hidden(c->op, c->attrs, in);
    for (int i = 0; i < results.count && i < c->n_out; i++)
        results.at[i] = unfolded(results.at[i], axis, c->out[i]->shape[0]);
    return gr_batch_return(c, axis, results);
}

/* ---- The loop ---- */

static gr_tensor *sample_of(gr_tensor *x, int64_t level, int64_t position) {
    const gr_mapped_axis *axis = gr_find_mapped(x, level);
    if (!axis) return x;
    gr_tensor *sample = gr_alias(x);
    if (gr_failed()) return sample;
    sample->n_mapped--; /* the innermost level is the last */
    gr_set_storage(sample, x->storage, x->offset + (gr_numel(x) ? position * axis->stride : 0));
    return sample;
}

static void loop(gr_call *c) {
    gr_mapped_axis axis = gr_batch_axis(c);
    gr_tensors in = gr_list(c->n_in);
    for (int i = 0; i < c->n_out; i++) allocate(c, c->out[i]);
    for (int64_t position = 0; position < axis.size && !gr_failed(); position++) {
        size_t mark = gr_pool_begin();
        for (int i = 0; i < in.count; i++) in.at[i] = sample_of(c->in[i], axis.level, position);
        gr_tensors results = gr_apply_with_hidden(c->op, c->attrs, in);
        for (int i = 0; i < results.count; i++)
            if (results.at[i]->storage != c->out[i]->storage)
                gr_write(sample_of(c->out[i], axis.level, position), results.at[i]);
        gr_pool_end(mark);
    }
}

static bool compute(gr_call *c) {
    const gr_op *op = c->op;
    gr_dtype dtype = c->dtype == GR_NO_DTYPE ? c->out[0]->dtype : c->dtype;
    if (op->decompose && !op->elementwise && !(op->batch && gr_find_kernel(op, c->device, dtype)))
        return false;
    if (!check_written(c)) return true;
    if (op->elementwise) return compute_elementwise(c);
    if (op->batch && op->batch(c)) return true;
    if (!op->decompose) loop(c);
    return !op->decompose;
}

bool gr_compute_mapped(gr_call *c) {
    bool was_enabled = gr_set_grad_enabled(false), is_done = compute(c);
    gr_set_grad_enabled(was_enabled);
    return is_done;
}
