-- Splitting a loss into terms, each with its own denominator, so that batches can be weighted correctly.
--
-- For example, cross entropy is a mean over the labels that are not ignored, which may be few in one batch
-- and many in the next. loss_tracker.lua finds the terms. Anything that it does not recognise is taken to be
-- a mean over the samples.

local handles = require "grain.ffi.handles"
local loss_tracker = require "grain.train.loss_tracker"

local loss_terms = {}

--- A term has the same slot in every batch. Means take the first slots, in their order in the loss, and any
--- that do not fit share SAMPLE_SLOT. Sums, which are simply added across batches, go in SUM_SLOT.
loss_terms.SAMPLE_SLOT, loss_terms.SUM_SLOT, loss_terms.SLOTS = 15, 16, 16

---@class grain.Term
---@field value? grain.Tensor
---@field count number|grain.Tensor a scalar; 1 for a sum
---@field slot integer

---@param tag grain.TrackedTerm
---@return number|grain.Tensor
local function count_of(tag)
   if not tag.labels then
      local count = tag.count --[[@as any]]
      return handles.is_tensor(count) and count:reshape({}) or count
   end
   local counted = tag.labels:ne(tag.ignore_index)
   if not tag.weight then
      return counted:sum()
   end
   -- Labels are clamped here, since the loss itself reports one that is out of range.
   local classes = tag.labels:to("int64"):clamp(0, tag.weight:numel() - 1):flatten()
   return (tag.weight:detach():to("float64"):index_select(1, classes) * counted:flatten()):sum()
end

--- Counts that merely happen to be equal must not share a slot, since they may differ in the next batch.
---@param a grain.TrackedTerm
---@param b grain.TrackedTerm
---@return boolean
local function share_denominator(a, b)
   return a.source ~= nil
      and a.source == b.source
      and a.weight == b.weight
      and a.ignore_index == b.ignore_index
end

---@param tag grain.TrackedTerm
---@param firsts table<integer, grain.TrackedTerm> the first tag in each slot so far
---@return integer
local function slot_for(tag, firsts)
   if tag.sum_over == "items" then
      return loss_terms.SUM_SLOT
   end
   for slot = 1, (tag.count or tag.labels) and loss_terms.SAMPLE_SLOT - 1 or 0 do
      if not firsts[slot] or share_denominator(firsts[slot], tag) then
         return slot
      end
   end
   return loss_terms.SAMPLE_SLOT
end

--- The terms of a loss that `loss_tracker.track` saw computed, by rising slot.
---@param loss grain.Tensor
---@param samples integer
---@return grain.Term[]
function loss_terms.of(loss, samples)
   local firsts, values, terms = {}, {}, {}
   for _, tag in ipairs(loss_tracker.on(loss) or { { value = loss } }) do
      local slot = slot_for(tag, firsts)
      firsts[slot], values[slot] = firsts[slot] or tag, values[slot] and values[slot] + tag.value or tag.value
   end
   for slot = 1, loss_terms.SLOTS do
      if values[slot] then
         local count = slot == loss_terms.SUM_SLOT and 1 or slot == loss_terms.SAMPLE_SLOT and samples
         terms[#terms + 1] = { value = values[slot], count = count or count_of(firsts[slot]), slot = slot }
      end
   end
   terms[1].value = terms[2] and terms[1].value or loss
   return terms
end

return loss_terms
