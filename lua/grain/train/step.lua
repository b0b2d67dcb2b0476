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

--- Compiles a function of a list of batches, if the options ask for that.
---@param model grain.Chain
---@param given table
---@param fn function
---@return function
local function compiled(model, given, fn)
   local replay = given.compile and require("grain.compile").compile(fn)
   -- `compile` watches its arguments, but not what grain's own functions hold.
   return not replay and fn
      or function(batches)
         return replay(batches, model, given.step or given.loss)
      end
end

--- The function that makes one update from a list of batches, weighting each by its samples.
--- It returns what `forward` gave for each, and the norm of the gradients if it clips them.
---@param model grain.Chain
---@param given table the options
---@return fun(batches: any[][]): any[][], grain.Tensor?
function step.update(model, given)
   local opt, forward = given.optimizer, step.forward("fit", model, given)

   local function differentiate(batches)
      local results, shares, total = {}, {}, 0
      for i, batch in ipairs(batches) do
         shares[i] = step.samples(batch)
         total = total + shares[i]
      end
      opt:zero_grad()
      for i, batch in ipairs(batches) do
         results[i], shares[i] = forward(batch), shares[i] / total
         local loss = batches[2] and results[i][1] * shares[i] or results[i][1]
         loss:backward()
         results[i][1] = results[i][1]:detach()
      end
      return results, given.clip_norm and clip.clip_grad_norm(opt, given.clip_norm), shares
   end

   if not optimizer.needs_closure(opt) then
      return compiled(model, given, function(batches)
         local results, norm = differentiate(batches)
         opt:step()
         return results, norm
      end)
   end

   return function(batches)
      local first, first_norm
      opt:step(function()
         local results, norm, shares = differentiate(batches)
         local loss = 0
         for i, result in ipairs(results) do
            loss = result[1] * shares[i] + loss
         end
         first, first_norm = first or results, first_norm or norm
         return loss
      end)
      return first, first_norm
   end
end

return step
