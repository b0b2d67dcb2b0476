-- One training step of `fit`. Apart from loss scaling, these functions read no tensor values and keep no
-- state, so they can be compiled.

local Accumulation = require "grain.train.accumulation"
local LossSum = require "grain.train.loss_sum"
local autocast = require("grain.autograd.autocast").autocast
local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local clip = require "grain.optim.clip"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local lazy_require = require "grain.core.lazy_require"
local loss_terms = require "grain.train.loss_terms"
local loss_tracker = require "grain.train.loss_tracker"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"
local tables = require "grain.tensor.tables"
local temporaries = require "grain.tensor.temporaries"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local step = {}

--- The batch size: the first axis of the batch's first tensor, or 1 if there is none.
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

---@class grain.BatchResult
---@field loss grain.Tensor
---@field terms grain.Term[]
---@field samples integer
---@field output any for the metrics, as is `target`
---@field target any

--- Returns the function that runs the forward pass and the loss on a batch.
---@param who string
---@param model grain.Chain
---@param config table the options
---@param keeps_output? boolean even without metrics
---@return fun(batch: any[]): grain.BatchResult
function step.forward(who, model, config, keeps_output)
   -- The model's ops are tracked too, since its output may itself be a loss.
   local function apply(...)
      local batch = { ... }
      local output = model(unpack(batch, 1, #batch - 1))
      return config.loss(output, batch[#batch]), output
   end
   local function forward(batch)
      local loss, output, target
      temporaries.admit(config.step or config.loss)
      if config.step then
         loss, output, target = loss_tracker.track(config.step, batch)
      elseif #batch < 2 then
         errors.raise("%s: a batch needs inputs and a target, but has one field; use 'step' for that", who)
      else
         loss, output = loss_tracker.track(apply, batch)
      end
      if not handles.is_tensor(loss) or loss:numel() ~= 1 then
         local found = handles.is_tensor(loss) and "one of shape " .. tables.shape_text(loss.shape)
         errors.raise(
            "%s: the loss must be a tensor of one element, not %s",
            who,
            found or errors.describe(loss)
         )
      elseif config.metric_specs[1] and output == nil then
         errors.raise("%s: for metrics, 'step' must return the model's output after the loss", who)
      end
      local samples = step.samples(batch)
      local result = { loss = loss, terms = loss_terms.of(loss, samples), samples = samples }
      if config.metric_specs[1] or keeps_output then
         result.output, result.target = autograd.detach(output), autograd.detach(target or batch[#batch])
      end
      return result
   end
   if not config.precision then
      return forward
   end
   return function(batch)
      return (autocast(config.precision ~= "float32" and config.precision, forward, batch))
   end
end

--- Makes one update from some batches. Returns their results, and the norm of the gradients if it clips them.
---@alias grain.Update fun(batches: any[][]): grain.BatchResult[], grain.Tensor?

--- Detaches a result from the autograd graph, once backward has run.
---@param result grain.BatchResult
local function detach(result)
   result.loss = result.loss:detach()
   for _, term in ipairs(result.terms) do
      term.value = result.terms[2] and term.value:detach() or nil
   end
end

---@class grain.GradientSync how a rank's gradients are summed with the others'
---@field sum fun(x: grain.Tensor) over the ranks, in place
---@field before_last fun() is called just before the last backward pass

--- Zeroes the gradients, and computes those of one large batch made of these batches and the other ranks'.
---@param forward fun(batch: any[]): grain.BatchResult
---@param config table the options
---@param batches any[][]
---@param sync? grain.GradientSync
---@return grain.BatchResult[]
function step.backpropagate(forward, config, batches, sync)
   local opt, scaler = config.optimizer, config.scaler
   opt:zero_grad()
   if #batches == 1 and not sync then
      local result = forward(batches[1])
      local loss = scaler and scaler:scale(result.loss) or result.loss
      loss:backward()
      detach(result)
      return { result }
   end
   local results, accumulation = {}, Accumulation.new(optimizer.parameters(opt), #batches, scaler)
   for i, batch in ipairs(batches) do
      results[i] = forward(batch)
      accumulation:count(results[i].terms, results[i].samples)
      if i < #batches then
         accumulation:add(results[i].loss, results[i].terms)
         detach(results[i])
      end
   end
   if sync then
      accumulation:count_ranks(sync.sum)
   end
   local last = results[#batches]
   if last then
      accumulation:rescale()
      if sync then
         sync.before_last()
      end
      accumulation:weighted(last.terms):backward()
      detach(last)
   end
   return results
end

--- Compiles a function of batches, if the options ask for that.
---@param model grain.Chain
---@param config table
---@param fn function
---@return function
function step.compiled(model, config, fn)
   local replay = config.compile and lazy_require("grain.compile.compile").compile(fn)
   -- `compile` guards its arguments but not the upvalues of grain's own functions, so the model is passed
   -- too.
   return not replay and fn
      or function(batches)
         return replay(batches, model, config.step or config.loss)
      end
end

---@param strategy grain.Strategy
---@param differentiate fun(batches: any[][]): grain.BatchResult[]
---@return grain.Update
function step.optimize(strategy, differentiate)
   local opt, clip_norm, scaler = strategy.config.optimizer, strategy.config.clip_norm, strategy.config.scaler
   local function clip_gradients()
      return clip_norm and clip.clip_grad_norm(opt, clip_norm)
   end

   if not optimizer.needs_closure(opt) then
      return function(batches)
         local results = differentiate(batches)
         -- Ranks must all raise or all go on. Their losses differ, so with several only the gradients are
         -- checked.
         for _, result in ipairs(strategy.size == 1 and results or {}) do
            ops.check_loss(result.loss)
         end
         if scaler then
            scaler:unscale_(opt)
         end
         local norm = clip_gradients()
         if scaler then
            scaler:step(opt)
            scaler:update()
         else
            opt:step()
         end
         return results, norm
      end
   end

   return function(batches)
      local first, first_norm
      opt:step(function()
         local results, norm = differentiate(batches), clip_gradients()
         first, first_norm = first or results, first_norm or norm
         return (ops.full({}, LossSum.of(results):over(strategy):value(), { dtype = "float64" }))
      end)
      return first, first_norm
   end
end

--- The update of one process.
---@param strategy grain.Strategy
---@return grain.Update
function step.update(strategy)
   local model, config = strategy.model, strategy.config
   local forward = step.forward("fit", model, config)
   local function differentiate(batches)
      return (step.backpropagate(forward, config, batches))
   end
   if config.scaler then -- which reads whether the gradients are finite
      return (step.optimize(strategy, step.compiled(model, config, differentiate)))
   end
   return (step.compiled(model, config, step.optimize(strategy, differentiate)))
end

return step
