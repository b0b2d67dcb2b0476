-- The weight and optional bias that Linear and Conv share.

local check = require "grain.core.check"
local init = require "grain.init"
local initializer = require "grain.chain.initializer"
local members = require "grain.chain.members"

local weights = {}

weights.OPTIONS = { bias = check.boolean(true), init = initializer.rule(), bias_init = initializer.rule() }

---@param layer grain.Chain
---@param shape integer[]
---@param outputs integer
---@param options table checked against `weights.OPTIONS`
function weights.create(layer, shape, outputs, options)
   layer.weight = members.parameter(initializer.full(shape, 0))
   layer.bias = options.bias and members.parameter(initializer.full(outputs, 0)) or nil
   layer.weight_init, layer.bias_init = options.init, options.bias_init
   layer:reset_parameters()
end

---@param x grain.Tensor
---@param fan_in number
local function within_fan(x, fan_in)
   init.uniform(x, -1 / math.sqrt(fan_in), 1 / math.sqrt(fan_in))
end

--- Fills both by the layer's initializers; by default, uniform within 1 / sqrt(fan_in) of zero.
---@param layer grain.Chain
---@param fan_in number
---@param fan_out number
---@return grain.Chain layer
function weights.reset(layer, fan_in, fan_out)
   initializer.apply(layer.weight_init or within_fan, layer.weight, fan_in, fan_out)
   if layer.bias then
      initializer.apply(layer.bias_init or within_fan, layer.bias, fan_in, fan_out)
   end
   return layer
end

return weights
