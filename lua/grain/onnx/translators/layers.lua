-- Translators of matrix products and norms.

local Call = require "grain.onnx.call"
local series = require "grain.onnx.series"

---@type table<string, fun(c: grain.OnnxCall): string?, string?>
local translators = {}

function translators.product(c)
   local y = c.g:add("MatMul", { c:operand(1), c:operand(2) })
   return c.inputs[3] and c.g:add("Add", { y, c:operand(3) }) or y
end
translators.half_product, translators.linear, translators.matmul =
   translators.product, translators.product, translators.product

--- The order of the products depends on the sizes, so it is left to the runtime. An equation that broadcasts,
--- or has capitals, is taken apart, since runtimes differ on those.
function translators.einsum(c)
   local equation, operands, sizes = c.args.equation:gsub("%s", ""), {}, {}
   local terms = (equation:match("^[^-]*") .. ","):gmatch("([^,]*),")
   for i, x in ipairs(c.inputs) do
      ---@cast x grain.OnnxTensor
      local labels = terms()
      operands[i] = c:operand(i)
      if not labels:find("^%l*$") then
         return nil
      end
      for axis = 1, #labels do
         local label = labels:sub(axis, axis)
         sizes[label] = sizes[label] or x.shape[axis]
         if sizes[label] - x.shape[axis] ~= 0 then
            return nil
         end
      end
   end
   return (c.g:add("Einsum", operands, { equation = equation }))
end

function translators.euclidean_distances(c)
   local g = c.g
   local differences = g:add(
      "Sub",
      { g:add("Unsqueeze", { c:operand(1), { -2 } }), (g:add("Unsqueeze", { c:operand(2), { -3 } })) }
   )
   return (g:add("ReduceL2", { differences, { -1 } }, { keepdims = 0 }))
end

function translators.linalg_det(c)
   return (c.g:add("Det", { c:operand(1) }))
end

--- Input i, or else a tensor of this shape with one value.
---@param c grain.OnnxCall
---@param i integer
---@param shape any[]
---@param value number
---@return string
local function operand_or(c, i, shape, value)
   return c:operand(i) or c:full(shape, value, Call.wide(c.outputs[1].dtype))
end

function translators.layer_norm(c)
   local shape = c.args.normalized_shape
   local inputs = { c:operand(1), operand_or(c, 2, shape, 1), c:operand(3) or nil }
   return (c.g:add("LayerNormalization", inputs, { axis = -#shape, epsilon = c.args.eps }))
end

function translators.batch_norm(c)
   local shape = c.inputs[1].shape
   if not c.args.training and not series.varies(shape[2]) then
      local weight, bias = operand_or(c, 4, { shape[2] }, 1), operand_or(c, 5, { shape[2] }, 0)
      return (
         c.g:add(
            "BatchNormalization",
            { c:operand(1), weight, bias, c:operand(2), c:operand(3) },
            { epsilon = c.args.eps }
         )
      )
   end
end

--- The op under the other norms. It also gives the means and the variances.
function translators.standardize(c)
   local g, axes, x =
      c.g, { c.args.axis }, c:input(1, c.inputs[1].dtype == "float64" and "float64" or "float32")
   local mean = g:add("ReduceMean", { x, axes })
   x = c.args.centred and g:add("Sub", { x, mean }) or x
   local variance = g:add("ReduceMean", { g:add("Pow", { x, 2 }), axes })
   local y = g:add("Div", { x, g:add("Sqrt", { g:add("Add", { variance, c.args.eps }) }) })
   y = c.inputs[2] and g:add("Mul", { y, c:input(2) }) or y
   local moments = g:add("Reshape", { g:add("Concat", { mean, variance }, { axis = 0 }), { 2, -1 } })
   return c.inputs[3] and g:add("Add", { y, c:input(3) }) or y, moments
end

return translators
