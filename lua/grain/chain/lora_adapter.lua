-- The low-rank update that LoRA adds to one Linear layer.

local Chain = require("grain.chain.base").Chain
local init = require "grain.init"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local quantized = require "grain.chain.quantized_weight"

--- Computes `scale * dropout(x) A B`. A Linear layer adds that to its result when this is its field `lora`.
---@class grain.LoRA: grain.Chain
local LoRA = Chain:extend("LoRA")

---@class grain.LoRAOptions
---@field rank integer
---@field alpha number
---@field dropout number
---@field use_rslora boolean

--- A and B start as zeros, until they are loaded or reset.
---@param layer grain.Chain the Linear that it adapts
---@param options grain.LoRAOptions
function LoRA:init(layer, options)
   local weight, rank = quantized.describe(layer), options.rank
   -- Half precision would round the small updates of fine-tuning away.
   local like = { dtype = weight.dtype == "float64" and "float64" or "float32", device = weight.device }
   self.A = members.parameter(ops.zeros({ weight.shape[1], rank }, like))
   self.B = members.parameter(ops.zeros({ rank, weight.shape[2] }, like))
   self.options =
      { rank = rank, alpha = options.alpha, dropout = options.dropout, use_rslora = options.use_rslora }
end

--- B is zero, so the layer starts out unchanged. A is drawn as a Linear layer's weight is.
---@return grain.Chain self
function LoRA:reset_parameters()
   members.check_self("reset_parameters", self, LoRA)
   local bound = 1 / math.sqrt(self.A:size(1))
   init.uniform(self.A, -bound, bound)
   init.zeros(self.B)
   return self
end

---@return number
function LoRA:scale()
   local options = self.options
   return options.alpha / (options.use_rslora and math.sqrt(options.rank) or options.rank)
end

---@param x grain.Tensor
---@return grain.Tensor
function LoRA:forward(x)
   local p = self.options.dropout
   x = ops.to(x, { dtype = self.A.dtype })
   -- The scale goes on the narrow middle, which is the cheapest place.
   local middle = ops.linear(p > 0 and ops.dropout(x, p, self.training) or x, self.A) * self:scale()
   return (ops.linear(middle, self.B))
end

--- A layer's adapter. A class of the script's own may use that field for something else.
---@param layer grain.Chain
---@return grain.LoRA?
local function adapter_of(layer)
   local field = layer.lora
   return members.is_chain(field) and getmetatable(field).class == LoRA and field or nil
end

return { LoRA = LoRA, adapter_of = adapter_of }
