-- What `fit` does with batches. These functions read no values and keep no state, so they can be compiled.

local autocast = require("grain.autocast").autocast
local autograd = require "grain.autograd"
local check = require "grain.check"
local clip = require "grain.optim.clip"
local errors = require "grain.errors"
local handles = require "grain.ffi.handles"
local optimizer = require "grain.optim.optimizer"
local tables = require "grain.tensor.tables"

local step = {}

--- The first axis of the batch's first tensor; 1 if it has none.
---@param batch any[]
---@return integer
function step.samples(batch)
   local function search(value)
      if handles.is_tensor(value) then
         return value.ndim > 0 and value:size(1) or nil
      end
      for _, keys in ipairs(check.is_plain(value) and { false, check.names(value) } or {}) do
         for i = 1, #(keys or value) do
            local size = search(value[keys and keys[i] or i])
            if size then
               return size
            end
         end
      end
   end
   return search(batch) or 1
end

--- The function from a batch to a list of its loss and, if there are metrics, the output and the target.
---@param who string
---@param model grain.Chain
---@param given table the options
---@return fun(batch: any[]): any[]
function step.forward(who, model, given)
   local function forward(batch)
      local loss, output, target
      if given.step then
         loss, output, target = given.step(unpack(batch))
      elseif #batch < 2 then
         errors.raise("%s: a batch needs inputs and a target, but has one field; use 'step' for that", who)
      else
         output = model(unpack(batch, 1, #batch - 1))
         loss = given.loss(output, batch[#batch])
      end
      if not handles.is_tensor(loss) or loss:numel() ~= 1 then
         local found = handles.is_tensor(loss) and "one of shape " .. tables.shape_text(loss.shape)
         errors.raise(
            "%s: the loss must be a tensor of one element, not %s",
            who,
            found or errors.describe(loss)
         )
      elseif not given.measures[1] then
         return { loss }
      elseif output == nil then
         errors.raise("%s: for metrics, 'step' must return the model's output after the loss", who)
      end
      return { loss, autograd.detach(output), autograd.detach(target or batch[#batch]) }
   end
   if not given.precision then
      return forward
   end
   return function(batch)
      return (autocast(given.precision ~= "float32" and given.precision, forward, batch))
   end
end

--- Makes one update from some batches, whose losses count by their shares. Returns what `forward` gave for
--- each, and the norm of the gradients if it clips them.
---@alias grain.Update fun(batches: any[][], shares: number[]): any[][], grain.Tensor?

--- Computes the gradients anew. Returns what `forward` gave for each batch.
---@param forward fun(batch: any[]): any[]
---@param opt grain.Optimizer
---@param batches any[][]
---@param shares number[]|grain.Tensor what to multiply each one's loss by
---@param before_last? fun() is called just before the last backward pass
---@return any[][]
function step.backpropagate(forward, opt, batches, shares, before_last)
   local results = {}
   opt:zero_grad()
   for i, batch in ipairs(batches) do
      results[i] = forward(batch)
      local loss, share = results[i][1], shares[i]
      if share ~= 1 then
         loss = loss * (handles.is_tensor(share) and share:to(loss.device) or share)
      end
      if before_last and i == #batches then
         before_last()
      end
      loss:backward()
      results[i][1] = results[i][1]:detach()
   end
   return results
end

--- Compiles a function of batches and their shares, if the options ask for that.
---@param model grain.Chain
---@param given table
---@param fn function
---@return function
function step.compiled(model, given, fn)
   local replay = given.compile and require("grain.compile").compile(fn)
   -- `compile` watches its arguments, but not what grain's own functions hold.
   return not replay and fn
      or function(batches, shares)
         return replay(batches, shares, model, given.step or given.loss)
      end
end

---@param given table the options
---@param differentiate fun(batches: any[][], shares: number[]): any[][]
---@param whole_loss fun(loss: any): grain.Tensor from the part that these batches have in it
---@return grain.Update
function step.optimize(given, differentiate, whole_loss)
   local opt = given.optimizer
   local function clip_gradients()
      return given.clip_norm and clip.clip_grad_norm(opt, given.clip_norm)
   end

   if not optimizer.needs_closure(opt) then
      return function(batches, shares)
         local results, norm = differentiate(batches, shares), clip_gradients()
         opt:step()
         return results, norm
      end
   end

   return function(batches, shares)
      local first, first_norm
      opt:step(function()
         local results = differentiate(batches, shares)
         local loss, norm = 0, clip_gradients()
         for i, result in ipairs(results) do
            loss = result[1] * shares[i] + loss
         end
         first, first_norm = first or results, first_norm or norm
         return (whole_loss(loss))
      end)
      return first, first_norm
   end
end

--- The update of one process.
---@param model grain.Chain
---@param given table the options
---@return grain.Update
function step.update(model, given)
   local forward = step.forward("fit", model, given)
   local function differentiate(batches, shares)
      return (step.backpropagate(forward, given.optimizer, batches, shares))
   end
   return (step.compiled(model, given, step.optimize(given, differentiate, autograd.detach)))
end

return step
