-- One pass over a loader, adding up the loss and the metrics.

local errors = require "grain.errors"
local step = require "grain.train.step"

local epoch = {}

--- From what a loader's `batches` returns, a function that gives each batch as a list of its fields.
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
---@field team grain.Team
---@field batches fun(): any[]?
---@field totals grain.Totals
---@field group integer how many batches `run` takes at once
---@field run grain.Update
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

--- Runs the batches of a group of which this rank has a part. Returns the loss summed over the samples of
--- all ranks, how many those are, and the second result of `run`.
---@param pass grain.Pass
---@param group any[][]
---@return number, integer, any
local function run_group(pass, group)
   local all_weights, samples = pass.team:weigh(group)
   local batches, weights, shares = {}, {}, {}
   for i, batch in ipairs(group) do
      if batch[1] ~= nil then
         local at = #batches + 1
         batches[at], weights[at], shares[at] = batch, all_weights[i], all_weights[i] / samples
      end
   end
   local loss, results, extra = 0, pass.run(batches, shares)
   for i, result in ipairs(results) do
      loss = loss + weights[i] * result[1]:item()
      pass.totals:measure(result[2], result[3], step.samples(batches[i]))
   end
   return pass.team:combine("sum", loss), samples, extra
end

--- Adds what is left of a pass to its totals.
---@param pass grain.Pass
function epoch.run(pass)
   local totals = pass.totals
   for group in next_group, pass do
      local loss, samples, extra = run_group(pass, group)
      totals.batches, totals.samples = totals.batches + #group, totals.samples + samples
      totals.loss = totals.loss + loss
      if pass.after(loss / samples, extra, #group < pass.group) then
         break
      end
   end
   if totals.batches == 0 then
      errors.raise("%s: the loader gave no batches", pass.who)
   end
end

return epoch
