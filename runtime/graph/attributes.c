/* A public op's parameters describe its attributes. The internal ops that ONNX's exporter
 * translates have none, so they are described here. */
#include "runtime/graph/attributes.h"

#include "kernels/attrs/standardize.h"
#include "kernels/common/constants.h"
#include "runtime/graph/document.h"
#include "runtime/ops/shape/split.h"

#define FIELDS(...)                                                                                \
    (const gr_param[]) {                                                                           \
        __VA_ARGS__, { 0 }                                                                         \
    }

static const struct {
    const char *op;
    const gr_param *fields;
} internal_ops[] = {
    {"add_scaled", FIELDS(GR_ATTR(gr_constants, p, NUMBER), GR_ATTR(gr_constants, q, NUMBER))},
    {"check_labels", FIELDS(GR_ATTR(gr_label_attrs, ignore_index, INT))},
    {"dropout_mask", FIELDS(GR_ATTR(gr_random_attrs, p, NUMBER))},
    {"locate_middle", FIELDS(GR_INPUT(reducer, CHOICE, GR_CHOICES("sum", "prod", "max", "min")))},
    {"pieces",
     FIELDS(GR_ATTR(gr_pieces_attrs, axis, AXIS), GR_ATTR(gr_pieces_attrs, drops_axis, BOOL))},
    {"random_integers",
     FIELDS(GR_ATTR(gr_random_attrs, low, INT), GR_ATTR(gr_random_attrs, high, INT))},
    {"scan_middle", FIELDS(GR_ATTR(gr_scan_attrs, reverse, BOOL))},
    {"scatter_into",
     FIELDS(GR_ATTR(gr_scatter_attrs, axis, AXIS), GR_ATTR(gr_scatter_attrs, add, BOOL))},
    {"slice", FIELDS(GR_ATTR(gr_region, start, INTS), GR_ATTR(gr_region, step, INTS))},
    {"sort_middle", FIELDS(GR_ATTR(gr_sort_attrs, descending, BOOL))},
    {"standardize",
     FIELDS(GR_ATTR(gr_standardize_attrs, axis, AXIS), GR_ATTR(gr_standardize_attrs, centred, BOOL),
            GR_ATTR(gr_standardize_attrs, eps, NUMBER))},
};

void gr_add_whole_numbers(gr_json *record, const char *key, const int64_t *numbers, int count) {
    gr_json *list = gr_json_add(record, key, (gr_json){GR_JSON_LIST});
    for (int i = 0; i < count; i++) gr_json_add(list, NULL, GR_JSON_OF_NUMBER(numbers[i]));
}

static void add_window(gr_json *record, const gr_window *w) {
    gr_add_whole_numbers(record, "size", w->size, w->rank);
    gr_add_whole_numbers(record, "stride", w->stride, w->rank);
    gr_add_whole_numbers(record, "dilation", w->dilation, w->rank);
    gr_add_whole_numbers(record, "before", w->before, w->rank);
}

static gr_json single_value(const gr_param *param, const void *field) {
    switch (param->kind) {
    case GR_PARAM_BOOL: return (gr_json){GR_JSON_BOOL, .number = *(const bool *)field};
    case GR_PARAM_NUMBER: return GR_JSON_OF_NUMBER(*(const double *)field);
    case GR_PARAM_INT:
    case GR_PARAM_POSITION: return GR_JSON_OF_NUMBER(*(const int64_t *)field);
    case GR_PARAM_AXIS: return GR_JSON_OF_NUMBER(*(const int *)field);
    case GR_PARAM_TEXT: return GR_JSON_OF_TEXT(((const gr_text *)field)->at);
    case GR_PARAM_CHOICE:
        return *(const int *)field < 0 ? GR_JSON_OF_NUMBER(*(const int *)field)
                                       : GR_JSON_OF_TEXT(param->choices[*(const int *)field]);
    default: return (gr_json){GR_JSON_NULL};
    }
}

static void add_field(gr_json *record, const gr_param *param, const void *field) {
    if (param->kind == GR_PARAM_NUMBERS) {
        const gr_numbers *numbers = field;
        gr_json *list = gr_json_add(record, param->name, (gr_json){GR_JSON_LIST});
        for (int i = 0; i < numbers->count; i++)
            gr_json_add(list, NULL, GR_JSON_OF_NUMBER(numbers->at[i]));
    } else if (param->kind >= GR_PARAM_INTS) {
        gr_add_whole_numbers(record, param->name, ((const gr_ints *)field)->at,
                             ((const gr_ints *)field)->count);
    } else if (param->kind > GR_PARAM_TENSORS) {
        gr_json_add(record, param->name, single_value(param, field));
    }
}

void gr_describe_attributes(gr_json *record, const gr_op *op, const void *attrs) {
    bool convolves = GR_AMONG(op->name, "convolve", "convolve_input_grad");
    if (convolves)
        gr_json_add(record, "groups", GR_JSON_OF_NUMBER(((const gr_conv_attrs *)attrs)->groups));
    if (convolves || GR_AMONG(op->name, "window_max", "window_sum", "view_windows"))
        add_window(record, attrs);
    const gr_param *fields = op->params;
    for (size_t i = 0; i < sizeof internal_ops / sizeof *internal_ops; i++)
        if (GR_AMONG(op->name, internal_ops[i].op)) fields = internal_ops[i].fields;
    for (; fields && fields->name; fields++)
        add_field(record, fields, (const char *)attrs + fields->offset);
}
