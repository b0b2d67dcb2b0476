-- Translators of random draws. The runtime's own generator takes the place of grain's.

local Graph = require "grain.onnx.graph"
local series = require "grain.onnx.series"

---@type table<string, fun(c: grain.OnnxCall): string?>
local translators = {}

---@param c grain.OnnxCall
---@param op string
---@param dtype? string
---@return string
local function draw(c, op, dtype)
   dtype = dtype or c.outputs[1].dtype == "float64" and "float64" or "float32"
   return (c.g:add(op, { c:full(c.outputs[1].shape, 0, dtype) }, { dtype = Graph.TYPES[dtype] }))
end

function translators.random_uniform(c)
   return draw(c, "RandomUniformLike")
end

function translators.random_normal(c)
   return draw(c, "RandomNormalLike")
end

function translators.random_integers(c)
   local g, low = c.g, c.args.low
   local spread =
      g:add("Mul", { draw(c, "RandomUniformLike", "float64"), c.sizes:scalar(c.args.high - low, "float64") })
   return (g:add("Add", { g:cast(spread, "int64"), c.sizes:scalar(low, "int64") }))
end

function translators.random_permutation(c)
   local inputs = { draw(c, "RandomUniformLike", "float64"), c.sizes:vector(c.outputs[1].shape) }
   return (select(2, c.g:add("TopK", inputs, {}, { "float64", "int64" })))
end

function translators.dropout_mask(c)
   local g, p = c.g, c.args.p
   if not series.varies(p) then
      local is_kept = g:add("GreaterOrEqual", { draw(c, "RandomUniformLike"), p })
      return (g:add("Mul", { g:cast(is_kept, "float32"), p < 1 and 1 / (1 - p) or 0 }))
   end
end

return translators
