-- Translators of reductions, running totals, sorting and softmax. The ops named *_middle work along the
-- second of three axes.

local Call = require "grain.onnx.call"
local entries = require "grain.core.entries"

---@type table<string, fun(c: grain.OnnxCall): string?>
local translators = {}

--- 1 where x is NaN, and else 0; nil if it holds no floats. A NaN wins a maximum or minimum in grain, and
--- ONNX leaves that open.
---@param g grain.OnnxGraph
---@param x string
---@return string?
local function nans_of(g, x)
   return g.dtypes[x]:find("float") and g:cast(g:add("IsNaN", { x }), "float32")
end

for name, op in entries({
   sum = "ReduceSum",
   prod = "ReduceProd",
   mean = "ReduceMean",
   max = "ReduceMax",
   min = "ReduceMin",
}) do
   translators[name] = function(c)
      local g, x, axes, attributes = c.g, c:operand(1), c.args.axis, { keepdims = c.args.keepdim and 1 or 0 }
      if not c.inputs[1].shape[1] then
         return x
      end
      local y, nans =
         g:add(op, { x, axes[1] and axes }, attributes), (name == "max" or name == "min") and nans_of(g, x)
      return nans
            and g:add(
               "Where",
               { g:cast(g:add("ReduceMax", { nans, axes[1] and axes }, attributes), "bool"), 0 / 0, y }
            )
         or y
   end
end

---@param c grain.OnnxCall
---@return string
local function widened(c)
   return c:input(1, Call.wide(c.inputs[1].dtype))
end

function translators.locate_middle(c)
   local g, x, along = c.g, widened(c), { axis = 1, keepdims = 0 }
   local places, nans = g:add(c.args.reducer == "max" and "ArgMax" or "ArgMin", { x }, along), nans_of(g, x)
   local has_nan = nans and g:cast(g:add("ReduceMax", { nans, { 1 } }, { keepdims = 0 }), "bool")
   return has_nan and g:add("Where", { has_nan, g:add("ArgMax", { nans }, along), places }) or places
end

function translators.sort_middle(c)
   local x, count = widened(c), c.sizes:vector({ c.outputs[1].shape[2] })
   return (
      select(
         2,
         c.g:add(
            "TopK",
            { x, count },
            { axis = 1, largest = c.args.descending and 1 or 0 },
            { c.g.dtypes[x], "int64" }
         )
      )
   )
end

---@param g grain.OnnxGraph
---@param x string
---@param axis integer
---@param is_reversed? boolean
---@return string
local function running_sum(g, x, axis, is_reversed)
   return (g:add("CumSum", { x, g:constant(axis, "int64") }, { reverse = is_reversed and 1 or 0 }))
end

function translators.scan_middle(c)
   return not c.inputs[2] and running_sum(c.g, c:operand(1), 1, c.args.reverse) or nil
end

--- Opset 18 has no running product. This sums logarithms in float64, and counts the negative factors.
function translators.cumprod(c)
   local g, x = c.g, c:input(1, "float64")
   if not c.inputs[1].shape[1] then
      return x
   end
   local size = g:add("Exp", { running_sum(g, g:add("Log", { g:add("Abs", { x }) }), c.args.axis) })
   local negatives = running_sum(g, g:cast(g:add("Less", { x, 0 }), "int64"), c.args.axis)
   local y = g:add("Where", { g:cast(g:add("Mod", { negatives, 2 }), "bool"), g:add("Neg", { size }), size })
   return c.outputs[1].dtype == "int64" and g:add("Round", { y }) or y
end

--- Where a whole row is -inf, ONNX gives NaN, and grain a probability of zero.
for name, op in entries({ softmax = "Softmax", log_softmax = "LogSoftmax" }) do
   translators[name] = function(c)
      local g, x, axis = c.g, c:operand(1), c.args.axis
      if c.inputs[1].shape[1] then
         local is_masked = g:add("Equal", { g:add("ReduceMax", { x, { axis } }), -math.huge })
         return (
            g:add(
               "Where",
               { is_masked, name == "softmax" and 0 or -math.huge, (g:add(op, { x }, { axis = axis })) }
            )
         )
      end
   end
end

return translators
