/* An op's parameters in full, for the reference and for symbols. It is not public. */
#pragma once

#include "bindings/bridge.h"

typedef struct grb_schema_row {
    const char *name;
    const char *type; /* as LuaCATS writes it, without the choices */
    const char *const *choices;
    bool optional, by_name_only, spread, takes_bool, of_elementwise_op;
    double fallback; /* as Lua counts; for a choice, its index. NaN if there is none to show. */
} grb_schema_row;

/* Describes parameter `index`, from 0. False after the last. */
bool grb_schema(const gr_op *op, int index, grb_schema_row *row);
