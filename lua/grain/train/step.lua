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

--- The samples in a list of batches.
---@param batches any[][]
---@return integer
function step.all_samples(batches)
   local total = 0
   for _, batch in ipairs(batches) do
      total = total + step.samples(batch)
   end
   return total
end

--- Computes the gradients anew, weighting each batch by its share of `total` samples. Returns what
--- `forward` gave for each.
---@param forward fun(batch: any[]): any[]
---@param opt grain.Optimizer
---@param batches any[][]
---@param total integer
---@param before_last? fun() is called just before the last backward pass
---@return any[][]
function step.backpropagate(forward, opt, batches, total, before_last)
   local results = {}
   opt:zero_grad()
   for i, batch in ipairs(batches) do
      results[i] = forward(batch)
      local share = step.samples(batch) / total
      local loss = (share < 1 and results[i][1] * share) or results[i][1]
      if before_last and i == #batches then
         before_last()
      end
      loss:backward()
      results[i][1] = results[i][1]:detach()
   end
   return results
end

--- Compiles a function of a list of batches and a number, if the options ask for that.
---@param model grain.Chain
---@param given table
---@param fn function
---@return function
function step.compiled(model, given, fn)
   local replay = given.compile and require("grain.compile").compile(fn)
   -- `compile` watches its arguments, but not what grain's own functions hold.
   return not replay and fn
      or function(batches, number)
         return replay(batches, number or 0, model, given.step or given.loss)
      end
end

--- The function that makes one update from a list of batches. It returns what `forward` gave for each,
--- and the norm of the gradients if it clips them.
---@param given table the options
---@param differentiate fun(batches: any[][]): any[][], integer also gives the total that it weighted by
---@param whole_loss fun(loss: any): grain.Tensor from the part that these batches have in it
---@return fun(batches: any[][]): any[][], grain.Tensor?
function step.optimize(given, differentiate, whole_loss)
   local opt = given.optimizer
   local function clip_gradients()
      return given.clip_norm and clip.clip_grad_norm(opt, given.clip_norm)
   end

   if not optimizer.needs_closure(opt) then
      return function(batches)
         local results, norm = differentiate(batches), clip_gradients()
         opt:step()
         return results, norm
      end
   end

   return function(batches)
      local first, first_norm
      opt:step(function()
         local results, total = differentiate(batches)
         local loss, norm = 0, clip_gradients()
         for i, result in ipairs(results) do
            loss = result[1] * (step.samples(batches[i]) / total) + loss
         end
         first, first_norm = first or results, first_norm or norm
         return (whole_loss(loss))
      end)
      return first, first_norm
   end
end

--- That function, for one process.
---@param model grain.Chain
---@param given table the options
---@return fun(batches: any[][]): any[][], grain.Tensor?
function step.update(model, given)
   local forward = step.forward("fit", model, given)
   local function differentiate(batches)
      local total = step.all_samples(batches)
      return step.backpropagate(forward, given.optimizer, batches, total), total
   end
   return (step.compiled(model, given, step.optimize(given, differentiate, autograd.detach)))
end

return step
