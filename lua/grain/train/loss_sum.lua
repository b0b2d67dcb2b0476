-- The running loss over several batches: each term is averaged over its own total denominator.
--
-- A term that only some batches have is weighted by their share of the samples.

local handles = require "grain.ffi.handles"
local loss_terms = require "grain.train.loss_terms"

--- A flat list of numbers, so that ranks can all-reduce it and a checkpoint can hold it. First comes the
--- count of samples; then, for each slot, the sums of value × count, of counts, and of samples.
---@class grain.LossSum
---@field [integer] number
local LossSum = {}
LossSum.__index = LossSum

local SAMPLES, SUMS = 1, 3 * loss_terms.SUM_SLOT - 1
LossSum.LENGTH = SAMPLES + 3 * loss_terms.SLOTS

local ZEROS = {}
for i = 1, LossSum.LENGTH do
   ZEROS[i] = 0
end

---@param numbers? number[]
---@return grain.LossSum
function LossSum.new(numbers)
   return setmetatable({ unpack(numbers or ZEROS) }, LossSum)
end

---@param value any a number or a tensor
---@return number
local function number_of(value)
   return handles.is_tensor(value) and value:item() or value
end

--- Adds a batch's loss, from its terms.
---@param loss number|grain.Tensor
---@param terms grain.Term[] one without a value is the whole loss
---@param samples integer
function LossSum:add(loss, terms, samples)
   self[SAMPLES] = self[SAMPLES] + samples
   for _, term in ipairs(terms) do
      local value, count, at = number_of(term.value or loss), number_of(term.count), 3 * term.slot - 1
      self[at] = self[at] + (count ~= 0 and value * count or 0)
      self[at + 1], self[at + 2] = self[at + 1] + count, self[at + 2] + samples
   end
end

---@param other grain.LossSum
function LossSum:merge(other)
   for i, number in ipairs(other) do
      self[i] = self[i] + number
   end
end

--- The sum over all ranks.
---@param strategy grain.Strategy
---@return grain.LossSum
function LossSum:over(strategy)
   return strategy.size == 1 and self or LossSum.new({ strategy:all_reduce("sum", unpack(self)) })
end

---@return integer
function LossSum:samples()
   return self[SAMPLES]
end

---@return number
function LossSum:value()
   local loss = self[SUMS]
   for at = 2, SUMS - 1, 3 do
      if self[at + 1] ~= 0 then
         loss = loss + self[at] / self[at + 1] * (self[at + 2] / self[SAMPLES])
      end
   end
   return loss
end

--- The losses of the results of `step.forward`.
---@param results grain.BatchResult[]
---@return grain.LossSum
function LossSum.of(results)
   local self = LossSum.new()
   for _, result in ipairs(results) do
      self:add(result.loss, result.terms, result.samples)
   end
   return self
end

return LossSum
