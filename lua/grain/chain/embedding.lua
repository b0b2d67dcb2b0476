-- The embedding layer.

local Chain = require("grain.chain.base").Chain
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local initializer = require "grain.chain.initializer"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local quantized = require "grain.chain.quantized_weight"

local OPTIONS = { padding_index = check.integer(), init = initializer.rule("normal") }

--- Looks up a learned vector for each id, from 0. The vector of `padding_index` is zeros and is never
--- trained.
---@class grain.Embedding: grain.Chain
local Embedding = Chain:extend("Embedding")

---@param count integer
---@param width integer
---@param options? { padding_index?: integer, init?: grain.Initializer }
function Embedding:init(count, width, options)
   check.argument("Embedding", "count", count, check.count())
   check.argument("Embedding", "width", width, check.count())
   local given = check.options("Embedding", options, OPTIONS)
   local padding = given.padding_index
   if padding and (padding >= count or padding < -count) then
      errors.raise("Embedding: padding_index %d is outside 0..%d", padding, count - 1)
   end
   self.options, self.weight_init = { padding_index = padding }, given.init
   self.weight = members.parameter(initializer.full({ count, width }, 0))
   self:reset_parameters()
end

---@return grain.Chain self
function Embedding:reset_parameters()
   members.check_self("reset_parameters", self, Embedding)
   quantized.refuse("reset_parameters", self)
   local padding = self.options.padding_index
   initializer.apply(self.weight_init, self.weight, self.weight:size(1), self.weight:size(2))
   if padding and not initializer.is_deferred then
      self.weight:detach()[padding % self.weight:size(1) + 1] = 0
   end
   return self
end

---@param ids grain.Tensor
---@return grain.Tensor
function Embedding:forward(ids)
   local own = quantized.of(self)
   if own then
      return ops.quantized_embedding(ids, self.weight_codes, self.weight_scales, own.shape)
   end
   return ops.embedding(ids, self.weight, self.options)
end

return { Embedding = Embedding }
