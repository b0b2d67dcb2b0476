-- The data-parallel strategy: each rank trains on a shard of every batch. strategy.lua documents the methods.
--
-- All ranks must shuffle the samples alike, but draw different noise. So each rank has its own generators,
-- and `random_state.shared` holds the state of the shared ones, which advance as a single process's would.

local EpochStats = require "grain.train.epoch_stats"
local comm = require "grain.ffi.comm"
local epoch = require "grain.train.epoch"
local errors = require "grain.core.errors"
local hyperparameters = require "grain.train.hyperparameters"
local loaders = require "grain.data.loader"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"
local options = require "grain.train.options"
local random_state = require "grain.tensor.random_state"
local rank_zero = require "grain.files.rank_zero"
local settings = require "grain.tensor.settings"
local shard = require "grain.data.shard"
local step = require "grain.train.step"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

---@class grain.DataParallel: grain.Strategy
---@field buckets? grain.Buckets
---@field trained grain.Tensor[] the parameters that those hold
local DataParallel = {}
DataParallel.__index = DataParallel

---@param model grain.Chain
---@param config table
---@return grain.DataParallel
function DataParallel.new(model, config)
   return setmetatable(
      { rank = comm.rank, size = comm.size, model = model, config = config, trained = {} },
      DataParallel
   )
end

---@param tensors grain.Tensor[]
local function broadcast(tensors)
   for _, x in ipairs(tensors) do
      comm.broadcast("fit", x, 0)
   end
end

function DataParallel:broadcast_buffers()
   broadcast((members.tensors(self.model, "buffer")))
end

---@param self grain.DataParallel
local function join(self)
   local shared = random_state.capture()
   shared.shared = nil
   broadcast((members.tensors(self.model)))
   broadcast(optimizer.parameters_outside(self.config.optimizer, self.model))
   broadcast({ shared.streams, shared.math_random })
   random_state.restore(shared)
   settings.seed(ops.randint(0, 2 ^ 52, {}):item() + self.rank)
   random_state.shared = shared
   rank_zero.enter()
end

--- Afterwards all ranks draw the same random numbers again, which the rest of an unchanged script needs.
function DataParallel:run(fn, ...)
   local outer = random_state.shared
   join(self)
   local ok, problem = pcall(fn, ...)
   random_state.restore(random_state.shared)
   random_state.shared = outer
   if self.buckets then
      self.buckets:free()
   end
   errors.propagate(ok, type(problem) == "string" and ("rank %d: %s"):format(self.rank, problem) or problem)
end

--- Ranks with different settings would diverge silently, or fail far from the cause.
function DataParallel:check_same_settings(t)
   local config = self.config
   local all = comm.gather_strings(
      "fit",
      hyperparameters.describe(t, {
         epochs = config.epochs,
         max_steps = config.max_steps,
         checkpoint = config.checkpoint and "given",
         checkpoint_every = config.checkpoint_every,
         ["the number of batches"] = options.batches(config.data),
      })
   )
   for rank = 1, self.size - 1 do
      local change = hyperparameters.differences(all[rank + 1], all[1])[1]
      if change then
         errors.raise(
            "fit: %s is %s on rank 0, but %s on rank %d; the ranks must train alike",
            change.name,
            change.was,
            change.is,
            rank
         )
      end
   end
end

--- Calls `fn` with the generators that the ranks have in common.
---@param fn function
---@return any
local function with_shared_rng(fn)
   local result, after = random_state.under(random_state.shared, fn)
   random_state.shared, after.shared = after, nil
   return result
end

--- A grain loader builds only this rank's samples. Any other builds whole batches, which each rank then cuts.
function DataParallel:batches(data)
   local own = with_shared_rng(function()
      return loaders.batches_for_rank(data, self)
   end)
   if own then
      return own
   end
   local full
   local whole = with_shared_rng(function()
      return epoch.batches(data:batches())
   end)
   return function()
      local batch = with_shared_rng(whole)
      if not batch then
         return nil
      end
      local count = step.samples(batch)
      full = full or count
      local before, taken = shard.of(self, count, full)
      return taken > 0 and shard.cut(batch, count, before, taken) or {}
   end
end

function DataParallel.all_reduce(_, how, ...)
   return unpack(comm.combine("fit", { ... }, how))
end

--- Every rank adds up the tallies in the same order, so all get bit-identical results.
function DataParallel:row(totals)
   local own, all = totals:tallies(), EpochStats.new(totals.metric_specs)
   local longest = self:all_reduce("max", own:numel())
   local gathered =
      comm.all_gather("fit", ops.cat({ own, ops.zeros(longest - own:numel(), { dtype = "float64" }) }, 1))
   for i = 1, self.size do
      all:add_tallies(gathered[i])
   end
   all.loss = totals.loss
   return (all:row())
end

--- Rebuilds the gradient buckets if a callback has frozen or unfrozen anything. Returns whether it did.
---@param self grain.DataParallel
---@return boolean
local function renew_buckets(self)
   local trained, same = {}, self.buckets ~= nil
   for _, parameter in ipairs(optimizer.parameters(self.config.optimizer)) do
      if parameter.requires_grad then
         trained[#trained + 1] = parameter
         same = same and self.trained[#trained] == parameter
      end
   end
   if same and #trained == #self.trained then
      return false
   elseif self.buckets then
      self.buckets:free()
   end
   self.trained, self.buckets = trained, comm.buckets(trained)
   return true
end

--- Each rank's loss is weighted by its share of the batch, so the gradients need only be summed. Only the
--- work before the wait for that all-reduce is compiled.
function DataParallel:update()
   local model, config = self.model, self.config
   local forward, run = step.forward("fit", model, config), nil
   ---@type grain.GradientSync
   local sync = {
      sum = function(x)
         comm.all_reduce("fit", x, "sum")
      end,
      before_last = function()
         self.buckets:watch()
      end,
   }
   local function backpropagate(batches)
      local results = step.backpropagate(forward, config, batches, sync)
      self.buckets:flush()
      return results
   end
   return step.optimize(self, function(batches)
      run = renew_buckets(self) and step.compiled(model, config, backpropagate) or run
      local results = (batches[1] and run or backpropagate)(batches)
      self.buckets:finish()
      return results
   end)
end

return DataParallel
