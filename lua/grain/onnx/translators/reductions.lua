-- Translators of reductions, running totals, sorting and softmax. The ops named *_middle work along the
-- second of three axes.

local Call = require "grain.onnx.call"
local entries = require "grain.core.entries"
local series = require "grain.onnx.series"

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

--- Reduces x, which has the shape of the first input, over the call's axes.
---@param c grain.OnnxCall
---@param op string
---@param x string
---@return string
local function reduced(c, op, x)
   if not c.inputs[1].shape[1] then
      return x
   end
   local axes = c.args.axis[1] and c.args.axis
   return (c.g:add(op, { x, axes }, { keepdims = c.args.keepdim and 1 or 0 }))
end

function translators.sum(c)
   return reduced(c, "ReduceSum", c:operand(1))
end

function translators.prod(c)
   return reduced(c, "ReduceProd", c:operand(1))
end

--- The mean of nothing, such as of what a mask selects, is NaN in grain. ONNX leaves it open.
function translators.mean(c)
   local g, x, shape = c.g, c:operand(1), c.inputs[1].shape
   local y, count = reduced(c, "ReduceMean", x), 1
   for _, axis in ipairs(c.args.axis) do
      count = count * (shape[axis % #shape + 1] or 1)
   end
   for _, size in ipairs(c.args.axis[1] and {} or shape) do
      count = count * size
   end
   if count ~= 0 and not series.varies(count) then
      return y
   end
   return (g:add("Where", { g:add("Equal", { g:add("Size", { x }), 0 }), 0 / 0, y }))
end

for name, op in entries({ max = "ReduceMax", min = "ReduceMin" }) do
   translators[name] = function(c)
      local g, x = c.g, c:operand(1)
      local y, nans = reduced(c, op, x), nans_of(g, x)
      if not nans then
         return y
      end
      return (g:add("Where", { g:cast(reduced(c, "ReduceMax", nans), "bool"), 0 / 0, y }))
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
   local attributes = { axis = 1, largest = c.args.descending and 1 or 0 }
   local _, places = c.g:add("TopK", { x, count }, attributes, { c.g.dtypes[x], "int64" })
   return places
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
      if not c.inputs[1].shape[1] then
         return nil
      end
      local is_masked = g:add("Equal", { g:add("ReduceMax", { x, { axis } }), -math.huge })
      local y = g:add(op, { x }, { axis = axis })
      return (g:add("Where", { is_masked, name == "softmax" and 0 or -math.huge, y }))
   end
end

return translators
