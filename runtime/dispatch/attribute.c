/* Checking one argument against its parameter, and storing it as a plain attribute. */
#include <math.h>
#include <string.h>

#include "runtime/core/dtype.h"
#include "runtime/core/error.h"
#include "runtime/dispatch/invoke.h"

void gr_reject_arg(const gr_param *param, const gr_arg *arg) {
    static const char *const wanted[] = {
        [GR_PARAM_TENSOR] = "a tensor",
        [GR_PARAM_OPERAND] = "a tensor or a number",
        [GR_PARAM_TENSORS] = "a list of tensors",
        [GR_PARAM_BOOL] = "true or false",
        [GR_PARAM_NUMBER] = "a number",
        [GR_PARAM_INT] = "a whole number",
        [GR_PARAM_AXIS] = "an axis",
        [GR_PARAM_POSITION] = "a position",
        [GR_PARAM_CHOICE] = "a string",
        [GR_PARAM_DTYPE] = "the name of a dtype",
        [GR_PARAM_DEVICE] = "the name of a device",
        [GR_PARAM_TEXT] = "a string",
        [GR_PARAM_INTERVAL] = "a list of two numbers",
        [GR_PARAM_INTS] = "a whole number or a list of them",
        [GR_PARAM_AXES] = "an axis or a list of axes",
        [GR_PARAM_POSITIONS] = "a list of positions",
        [GR_PARAM_NUMBERS] = "a number or a list of them",
    };
    static const char *const got[] = {
        [GR_ARG_NONE] = "nothing",
        [GR_ARG_TENSOR] = "a tensor",
        [GR_ARG_NUMBER] = "a number",
        [GR_ARG_BOOL] = "a boolean",
        [GR_ARG_TEXT] = "a string",
        [GR_ARG_NUMBERS] = "a list of numbers",
        [GR_ARG_TENSORS] = "a list of tensors",
    };
    gr_fail("'%s' must be %s, not %s", param->name,
            param->takes_bool ? "true, false or a string" : wanted[param->kind],
            arg->kind == GR_ARG_OTHER ? arg->text : got[arg->kind]);
}

static int choose(const gr_param *param, const char *const *choices, const char *word) {
    gr_suggestion nearest = {.wrong = word};
    for (int i = 0; choices[i]; i++)
        if (strcmp(choices[i], word) == 0) return i;
    for (int i = 0; choices[i]; i++) gr_suggest(&nearest, choices[i]);
    gr_fail_unknown(param->name, word, '"', &nearest);
    return 0;
}

static int64_t whole(const gr_param *param, double value) {
    bool is_axis = param->kind == GR_PARAM_AXIS || param->kind == GR_PARAM_AXES;
    bool is_position = param->kind == GR_PARAM_POSITION || param->kind == GR_PARAM_POSITIONS;
    if (!GR_REQUIRE(value == trunc(value), "'%s' must be a whole number, not %g", param->name,
                    value) ||
        !GR_REQUIRE(fabs(value) <= (is_axis ? 0x1p30 : 0x1p53), "'%s' is out of range: %g",
                    param->name, value))
        return 0;
    if (value < 0 || !(is_axis || is_position)) return (int64_t)value;
    int64_t base = gr_shown(0);
    if (value < (double)base)
        gr_fail("there is no %s 0: %s count from 1, or from -1 at the end",
                is_axis ? "axis" : "position", is_axis ? "axes" : "positions");
    return (int64_t)value - base;
}

static bool check_length(const gr_param *param, const gr_arg *arg) {
    return GR_REQUIRE(arg->count <= GR_MAX_RANK,
                      "'%s' is too long: a tensor has at most %d axes, and a list as many numbers",
                      param->name, GR_MAX_RANK);
}

static gr_numbers numbers_from(const gr_param *param, const gr_arg *arg) {
    gr_numbers list = {0};
    if (arg->kind == GR_ARG_NUMBER) list.at[list.count++] = arg->number;
    else if (arg->kind == GR_ARG_TEXT && param->choices)
        list.count = GR_WORD(choose(param, param->choices, arg->text));
    else if (arg->kind != GR_ARG_NUMBERS) gr_reject_arg(param, arg);
    else if (check_length(param, arg))
        for (; list.count < arg->count; list.count++)
            list.at[list.count] = arg->numbers[list.count];
    return list;
}

static gr_ints list_from(const gr_param *param, const gr_arg *arg) {
    gr_ints list = {0};
    if (arg->kind == GR_ARG_NUMBER) {
        list.at[list.count++] = whole(param, arg->number);
    } else if (arg->kind == GR_ARG_TEXT && param->choices) {
        list.count = GR_WORD(choose(param, param->choices, arg->text));
    } else if (arg->kind != GR_ARG_NUMBERS) {
        gr_reject_arg(param, arg);
    } else if (check_length(param, arg)) {
        for (; list.count < arg->count; list.count++)
            list.at[list.count] = whole(param, arg->numbers[list.count]);
    }
    return list;
}

static double scalar_from(const gr_param *param, const gr_arg *arg) {
    gr_arg_kind expected = param->kind == GR_PARAM_BOOL     ? GR_ARG_BOOL
                           : param->kind >= GR_PARAM_CHOICE ? GR_ARG_TEXT
                                                            : GR_ARG_NUMBER;
    if (arg->kind == GR_ARG_BOOL && param->takes_bool) return arg->number != 0 ? -2 : -1;
    if (arg->kind != expected) return gr_reject_arg(param, arg), 0;
    switch (param->kind) {
    case GR_PARAM_BOOL:
    case GR_PARAM_NUMBER: return arg->number;
    case GR_PARAM_CHOICE: return choose(param, param->choices, arg->text);
    case GR_PARAM_DTYPE: return choose(param, gr_dtype_names, arg->text);
    case GR_PARAM_DEVICE: return gr_device_named(arg->text);
    default: return (double)whole(param, arg->number);
    }
}

static gr_text text_from(const gr_param *param, const gr_arg *arg) {
    gr_text text = {{0}};
    if (arg->kind != GR_ARG_TEXT) gr_reject_arg(param, arg);
    else if (GR_REQUIRE(strlen(arg->text) < GR_TEXT_SIZE, "'%s' is longer than %d characters",
                        param->name, GR_TEXT_SIZE - 1))
        memcpy(text.at, arg->text, strlen(arg->text) + 1);
    return text;
}

static gr_interval interval_from(const gr_param *param, const gr_arg *arg) {
    if (arg && arg->kind != GR_ARG_NUMBERS) gr_reject_arg(param, arg);
    else if (arg && GR_REQUIRE(arg->count == 2 && arg->numbers[0] <= arg->numbers[1],
                               "'%s' must be two numbers, the lower first", param->name))
        return (gr_interval){arg->numbers[0], arg->numbers[1]};
    return (gr_interval){NAN, NAN};
}

void gr_store_attr(const gr_param *param, const gr_arg *arg, void *attrs) {
    void *field = (char *)attrs + param->offset;
    if (param->kind == GR_PARAM_NUMBERS) {
        if (arg) *(gr_numbers *)field = numbers_from(param, arg);
        return;
    }
    if (param->kind >= GR_PARAM_INTS) {
        if (arg) *(gr_ints *)field = list_from(param, arg);
        return;
    }
    if (param->kind == GR_PARAM_TEXT) {
        if (arg) *(gr_text *)field = text_from(param, arg);
        return;
    }
    if (param->kind == GR_PARAM_INTERVAL) {
        *(gr_interval *)field = interval_from(param, arg);
        return;
    }
    double value = arg ? scalar_from(param, arg) : param->fallback;
    switch (param->kind) {
    case GR_PARAM_BOOL: *(bool *)field = value != 0; break;
    case GR_PARAM_NUMBER: *(double *)field = value; break;
    case GR_PARAM_INT:
    case GR_PARAM_POSITION: *(int64_t *)field = (int64_t)value; break;
    default: *(int *)field = (int)value;
    }
}
