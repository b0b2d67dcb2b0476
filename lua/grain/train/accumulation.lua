-- Gradient accumulation: several batches, on one rank or many, give the gradient of one large batch.
--
-- A loss term's weight in a batch is its denominator there, divided by its denominator over all the batches.
-- That total is known only after the last forward pass, so earlier batches get a provisional weight, and
-- their gradients are rescaled just before the last backward pass. Terms have different totals, so every term
-- but the first accumulates in separate buffers until then.
--
-- Counts may be tensors. Lua never reads them, so this code can be compiled and never waits for a GPU.

local entries = require "grain.core.entries"
local gradients = require "grain.ffi.gradients"
local handles = require "grain.ffi.handles"
local loss_terms = require "grain.train.loss_terms"
local ops = require "grain.tensor.ops"

local is_tensor = handles.is_tensor

---@alias grain.Scalar number|grain.Tensor

---@class grain.TermTotals
---@field count grain.Scalar
---@field samples grain.Scalar of the batches that have the term
---@field unit grain.Scalar the count that has a provisional weight of 1
---@field is_sum? boolean whether batches just add up
---@field grads? table<grain.Tensor, grain.Tensor> by parameter, if they accumulate in separate buffers

---@class grain.Accumulation
---@field parameters grain.Tensor[]
---@field batches integer on this rank
---@field samples grain.Scalar
---@field slots table<integer, grain.TermTotals>
---@field scaler? grain.GradScaler
---@field main? integer the slot whose gradients are in the parameters' `grad`
local Accumulation = {}
Accumulation.__index = Accumulation

---@param parameters grain.Tensor[]
---@param batches integer
---@param scaler? grain.GradScaler
---@return grain.Accumulation
function Accumulation.new(parameters, batches, scaler)
   local fields = { parameters = parameters, batches = batches, scaler = scaler, samples = 0, slots = {} }
   return setmetatable(fields, Accumulation)
end

---@param loss grain.Tensor
---@return grain.Tensor
function Accumulation:scaled(loss)
   return self.scaler and self.scaler:scale(loss) or loss
end

--- Replaces 0 with 1, for a divisor whose dividend is then 0 too.
---@param count grain.Scalar
---@return grain.Scalar
local function nonzero(count)
   if is_tensor(count) then
      return count + count:eq(0)
   end
   return count == 0 and 1 or count
end

--- Moves or converts a scalar that is a tensor.
---@param scalar any
---@param target string a device or a dtype
---@return grain.Scalar
local function to(scalar, target)
   return is_tensor(scalar) and scalar:to(target) or scalar
end

---@param x grain.Tensor
---@param factor grain.Scalar
---@return grain.Tensor
local function times(x, factor)
   return factor == 1 and x or x * to(factor, x.device)
end

--- Adds a batch's samples and denominators to the totals.
---@param terms grain.Term[]
---@param samples integer
function Accumulation:count(terms, samples)
   self.samples = self.samples + samples
   for _, term in ipairs(terms) do
      term.count = to(term.count, "float64")
      local is_sum = term.slot == loss_terms.SUM_SLOT
      -- A batch like the first has a provisional weight of 1 / batches, which suits any dtype.
      local slot = self.slots[term.slot]
         or {
            count = 0,
            samples = 0,
            unit = is_sum and 1 or self.batches * nonzero(term.count),
            is_sum = is_sum,
         }
      self.slots[term.slot], slot.count, slot.samples = slot, slot.count + term.count, slot.samples + samples
   end
end

---@param slot grain.TermTotals
---@param value grain.Tensor
function Accumulation:accumulate_separately(slot, value)
   local trained = {}
   for _, parameter in ipairs(self.parameters) do
      trained[#trained + 1] = parameter.requires_grad and parameter or nil
   end
   slot.grads = slot.grads or {}
   for i, grad in entries(gradients.backward({ value }, {}, trained, true, false)) do
      local sum = slot.grads[trained[i]]
      slot.grads[trained[i]] = sum and sum + grad or grad
   end
end

--- The backward pass of a batch that is not the last.
---@param loss grain.Tensor
---@param terms grain.Term[]
function Accumulation:add(loss, terms)
   local main
   for _, term in ipairs(terms) do
      if term.value.requires_grad or not loss.requires_grad then
         local slot = self.slots[term.slot]
         local weighted = self:scaled(times(term.value, term.count / slot.unit))
         self.main = self.main or term.slot
         if term.slot == self.main then
            main = weighted
         else
            self:accumulate_separately(slot, weighted)
         end
      end
   end
   if main then
      main:backward()
   end
end

--- Replaces this rank's counts with those of all ranks.
---@param sum fun(x: grain.Tensor) over the ranks, in place
function Accumulation:count_ranks(sum)
   local like, counts = { dtype = "float64", device = self.parameters[1].device }, { self.samples }
   for i = 1, loss_terms.SLOTS do
      local slot = self.slots[i] or { count = 0, samples = 0 }
      counts[2 * i], counts[2 * i + 1] = slot.count, slot.samples
   end
   local all = ops.zeros(#counts, like)
   for i, count in ipairs(counts) do
      if count ~= 0 then
         all[i] = to(count, like.device)
      end
   end
   sum(all)
   self.samples = all[1]
   for i, slot in entries(self.slots) do
      slot.count, slot.samples = all[2 * i], all[2 * i + 1]
   end
end

--- The final weight of each unit of a term's denominator, once every batch has been counted.
---@param slot grain.TermTotals
---@return grain.Scalar
function Accumulation:weight_in(slot)
   return slot.is_sum and 1 or slot.samples / nonzero(self.samples) / nonzero(slot.count)
end

--- Adds a term's gradients, which accumulated separately, to the parameters' with their final weight.
---@param slot grain.TermTotals
function Accumulation:join(slot)
   local factor = slot.unit * self:weight_in(slot)
   for _, parameter in ipairs(self.parameters) do
      local part = slot.grads[parameter] and times(slot.grads[parameter], factor):to(parameter.dtype)
      if part and parameter.grad then
         parameter.grad:add_(part)
      elseif part then
         parameter.grad = part
      end
   end
end

--- Gives the gradients so far their final weights.
function Accumulation:rescale()
   local main = self.slots[self.main]
   local factor = main and main.unit * self:weight_in(main) or 1
   for _, parameter in ipairs(factor ~= 1 and self.parameters or {}) do
      local grad = parameter.requires_grad and parameter.grad
      if grad then
         grad:mul_(to(factor, grad.device))
      end
   end
   for i = 1, loss_terms.SLOTS do
      if self.slots[i] and self.slots[i].grads then
         self:join(self.slots[i])
      end
   end
end

--- The last batch's loss with its final weights.
---@param terms grain.Term[]
---@return grain.Tensor
function Accumulation:weighted(terms)
   local total
   for _, term in ipairs(terms) do
      local part = times(term.value, term.count * self:weight_in(self.slots[term.slot]))
      total = total and total + part or part
   end
   return (self:scaled(total))
end

return Accumulation
