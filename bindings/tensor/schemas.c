/* Describing an op's parameters in Lua's terms. */
#include "bindings/tensor/schemas.h"

#include <math.h>

#include "runtime/dispatch/op.h"

static const char *type_of(gr_param_kind kind) {
    switch (kind) {
    case GR_PARAM_TENSOR: return "grain.Tensor";
    case GR_PARAM_OPERAND: return "grain.Tensor|number";
    case GR_PARAM_TENSORS: return "grain.Tensor[]";
    case GR_PARAM_BOOL: return "boolean";
    case GR_PARAM_NUMBER: return "number";
    case GR_PARAM_INT:
    case GR_PARAM_AXIS:
    case GR_PARAM_POSITION: return "integer";
    case GR_PARAM_CHOICE: return "";
    case GR_PARAM_DTYPE: return "grain.DType";
    case GR_PARAM_DEVICE:
    case GR_PARAM_TEXT: return "string";
    case GR_PARAM_INTERVAL: return "number[]";
    case GR_PARAM_NUMBERS: return "number|number[]";
    case GR_PARAM_INTS:
    case GR_PARAM_AXES:
    case GR_PARAM_POSITIONS: return "integer|integer[]";
    }
    return "any";
}

/* A huge fallback stands for "not given". */
static double fallback_of(const gr_param *param) {
    double value = param->optional && fabs(param->fallback) < 1e9 ? param->fallback : NAN;
    switch (param->kind) {
    case GR_PARAM_AXIS:
    case GR_PARAM_POSITION: return value >= 0 ? value + 1 : value;
    case GR_PARAM_BOOL:
    case GR_PARAM_NUMBER:
    case GR_PARAM_INT:
    case GR_PARAM_CHOICE: return value;
    default: return NAN;
    }
}

bool grb_schema(const gr_op *op, int index, grb_schema_row *row) {
    const gr_param *p = &op->params[index];
    *row = (grb_schema_row){p->name,       type_of(p->kind), p->choices,
                            p->optional,   p->by_name_only,  p->spread,
                            p->takes_bool, op->elementwise,  fallback_of(p)};
    return p->name != NULL;
}
