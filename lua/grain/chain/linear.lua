-- The fully connected layer.

local Chain = require("grain.chain.base").Chain
local adapter_of = require("grain.chain.lora_adapter").adapter_of
local check = require "grain.core.check"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local quantized = require "grain.chain.quantized_weight"
local weights = require "grain.chain.weights"

--- A fully connected layer, `x W + b`, on the last axis.
---@class grain.Linear: grain.Chain
local Linear = Chain:extend("Linear")

---@param inputs integer
---@param outputs integer
---@param options? table bias, init, bias_init
function Linear:init(inputs, outputs, options)
   check.argument("Linear", "inputs", inputs, check.count())
   check.argument("Linear", "outputs", outputs, check.count())
   weights.create(self, { inputs, outputs }, outputs, check.options("Linear", options, weights.OPTIONS))
end

---@return grain.Chain self
function Linear:reset_parameters()
   members.check_self("reset_parameters", self, Linear)
   quantized.refuse("reset_parameters", self)
   return weights.reset(self, self.weight:size(1), self.weight:size(2))
end

---@param x grain.Tensor
---@return grain.Tensor
function Linear:forward(x)
   local own, adapter = quantized.of(self), adapter_of(self)
   local y = own and ops.quantized_linear(x, self.weight_codes, self.weight_scales, own.shape, self.bias)
      or ops.linear(x, self.weight, self.bias)
   -- The adapter may be more precise than the layer, and the sum is rounded once.
   return adapter and ops.to(y + adapter(x), { dtype = y.dtype }) or y
end

return { Linear = Linear }
