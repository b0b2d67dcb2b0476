/* Reading attention's operands: their sizes, the lengths that tensors hold, and their rows. */
#include "kernels/cpu/vector/attention.h"

attention gr_attention_of(const gr_launch *k, bool in_groups) {
    const gr_view *q = k->in[GR_QUERIES], *v = k->in[GR_VALUES], *offsets = k->in[GR_OFFSETS];
    bool shares_keys = q->rank > 2 && step_along(k->in[GR_KEYS], 3) == 0 && step_along(v, 3) == 0;
    int64_t group = in_groups && shares_keys ? q->shape[q->rank - 3] : 1;
    return (attention){k,
                       k->attrs,
                       .group = group,
                       .heads = gr_product_of(q->shape, q->rank - (group > 1 ? 3 : 2)),
                       .queries = q->shape[q->rank - 2],
                       .capacity = v->shape[v->rank - 2],
                       .width = q->shape[q->rank - 1],
                       .value_width = v->shape[v->rank - 1],
                       .sequences = offsets ? offsets->shape[0] - 1 : 1};
}

static bool check_range(const attention *a, int64_t value, int64_t most, int64_t position,
                        const char *rule) {
    if (value >= 0 && value <= most) return true;
    *a->k->fault = (gr_fault){GR_OUT_OF_RANGE, (double)value, position, (intptr_t)rule};
    return false;
}

bool gr_read_lengths(attention *a) {
    const gr_view *length = a->k->in[GR_KEY_LENGTH], *offsets = a->k->in[GR_OFFSETS];
    a->keys = length ? *(const int64_t *)length->data : a->capacity;
    bool valid = check_range(a, a->keys, a->capacity, -1, GR_KEY_LENGTH_RULE);
    if (!valid || !offsets) return valid;
    const int64_t *at = a->offsets = offsets->data;
    valid = check_range(a, at[0], 0, -1, GR_FIRST_OFFSET_RULE);
    for (int64_t i = 0; valid && i <= a->sequences; i++)
        valid = check_range(a, at[i], a->capacity, i, GR_OFFSETS_RULE);
    for (int64_t i = 0; valid && i < a->sequences; i++)
        valid = check_range(a, at[i + 1] - at[i], a->capacity, i, GR_OFFSET_STEP_RULE);
    return valid;
}

void gr_clear_other_rows(const attention *a, const gr_view *out, gr_range kept) {
    int64_t rows = out->shape[out->rank - 2];
    size_t bytes = (size_t)out->shape[out->rank - 1] * sizeof(float);
    for (int64_t index = 0; length_of(kept) < rows && index < a->heads; index++) {
        head h = head_at(a, index);
        matrix m = matrix_of(out, &h);
        for (int64_t member = 0; member < a->group; member++) {
            char *at = m.at + member * m.member;
            for (int64_t i = 0; i < kept.begin; i++) memset(at + i * m.row, 0, bytes);
            for (int64_t i = kept.end; i < rows; i++) memset(at + i * m.row, 0, bytes);
        }
    }
}

gr_range gr_add_mask(float *sums, bool adds, const matrix *m, const char *row, gr_range keys) {
    float converted[MASK_RUN];
    const float *values = (const float *)(row + keys.begin * m->column);
    if (!has_float_rows(m)) {
        gr_load_run(converted, GR_FLOAT32, values, m->dtype, m->column, length_of(keys));
        values = converted;
    }
    gr_range visible = {0, 0};
    EACH_VECTOR(0, length_of(keys), {
        vec x = vec_load_upto(values + c, left);
        if (m->dtype == GR_BOOL) x = vec_where(x == 0, vec_of(-INFINITY), (vec){0});
        if (adds) x = masked(vec_load(sums + c), x);
        vec_store(sums + c, x);
        unsigned lanes = true_lanes(x != -INFINITY) & ((1U << left) - 1);
        if (lanes && visible.end == 0) visible.begin = keys.begin + c + __builtin_ctz(lanes);
        if (lanes) visible.end = keys.begin + c + 32 - __builtin_clz(lanes);
    });
    return visible;
}
