-- One pass over a loader, adding up the loss and the metrics.

local LossSum = require "grain.train.loss_sum"
local errors = require "grain.core.errors"
local temporaries = require "grain.tensor.temporaries"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local epoch = {}

--- Wraps the iterator from a loader's `batches` in a function that returns each batch as a list of fields.
---@param iterate function
---@param state? any
---@param control? any
---@return fun(): any[]?
function epoch.batches(iterate, state, control)
   local ended = false
   return function()
      local batch = ended and {} or { iterate(state, control) }
      control, ended = batch[1], batch[1] == nil
      return not ended and batch or nil
   end
end

---@class grain.Pass
---@field who string
---@field strategy grain.Strategy
---@field batches fun(): any[]?
---@field is_over_tensors boolean whether they come from such a loader
---@field totals grain.EpochStats
---@field group integer how many batches `run` takes at once
---@field run grain.Update
---@field reached? integer how many batches of the pass have been taken
---@field after fun(loss: number, extra: any, has_ended: boolean): any ends the pass by returning true

---@param pass grain.Pass
---@return any[][]?
local function next_group(pass)
   local group = {}
   for batch in pass.batches do
      group[#group + 1] = batch
      if #group == pass.group then
         break
      end
   end
   return group[1] and group
end

--- Runs this rank's shards of a group of batches. Returns the loss over all ranks, and the second result of
--- `run`.
---@param pass grain.Pass
---@param group any[][]
---@return grain.LossSum, any
local function run_group(pass, group)
   local batches = {}
   for _, batch in ipairs(group) do
      batches[#batches + 1] = batch[1] ~= nil and batch or nil
   end
   local results, extra = pass.run(batches)
   local loss = LossSum.of(results)
   for _, result in ipairs(results) do
      pass.totals:update_metrics(result.output, result.target, result.samples)
   end
   return loss:over(pass.strategy), extra
end

--- Runs a group of batches, and adds them to the totals. Returns the arguments of `after`.
---@param pass grain.Pass
---@param group any[][]
---@return number, any, boolean
local function add_group(pass, group)
   pass.reached = pass.totals.batches + #group
   local loss, extra = run_group(pass, group)
   pass.totals.batches = pass.reached
   pass.totals.loss:merge(loss)
   return loss:value(), extra, #group < pass.group
end

--- The same for the next group, if there is one.
---@param pass grain.Pass
---@return number?, any, boolean?
local function add_next_group(pass)
   local group = next_group(pass)
   if group then
      return add_group(pass, group)
   end
end

---@param pass grain.Pass
---@param group any[][]
---@return number, any, boolean
local function admit_and_add(pass, group)
   temporaries.admit(group)
   return add_group(pass, group)
end

--- As `add_next_group`. With a large heap it also frees the temporaries, and among them the batches if nobody
--- else can have seen those.
---@param pass grain.Pass
---@return number?, any, boolean?
local function advance(pass)
   if pass.strategy.size > 1 or not temporaries.may_watch() then
      return add_next_group(pass)
   elseif pass.is_over_tensors then
      return temporaries.run(add_next_group, pass)
   end
   local group = next_group(pass)
   if group then
      return temporaries.run(admit_and_add, pass, group)
   end
end

--- Runs the remaining batches of a pass, and adds them to its totals.
---@param pass grain.Pass
function epoch.run(pass)
   repeat
      local loss, extra, has_ended = advance(pass)
   until not loss or pass.after(loss, extra, has_ended == true)
   if pass.totals.batches == 0 then
      errors.raise("%s: the loader gave no batches", pass.who)
   end
end

return epoch
