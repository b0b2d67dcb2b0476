-- One pass over a loader, adding up the loss and the metrics.

local errors = require "grain.errors"
local step = require "grain.train.step"

local epoch = {}

--- Starts a pass. Returns a function that gives each batch as a list of its fields, and then nil.
---@param data grain.Loader
---@return fun(): any[]?
function epoch.batches(data)
   ---@type function, any, any
   local iterate, state, control = data:batches()
   local ended = false
   return function()
      local batch = ended and {} or { iterate(state, control) }
      control, ended = batch[1], batch[1] == nil
      return not ended and batch or nil
   end
end

---@class grain.Pass
---@field who string
---@field batches fun(): any[]?
---@field totals grain.Totals
---@field group integer how many batches `run` takes at once
---@field run fun(batches: any[][]): any[][], any gives the loss, output and target of each
---@field after fun(loss: number, extra: any): any ends the pass by returning true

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

--- Adds what is left of a pass to its totals.
---@param pass grain.Pass
function epoch.run(pass)
   local totals = pass.totals
   for batches in next_group, pass do
      local results, extra = pass.run(batches)
      local loss, samples = 0, 0
      for i, result in ipairs(results) do
         local size = step.samples(batches[i])
         loss, samples = loss + size * result[1]:item(), samples + size
         totals:measure(result[2], result[3], size)
      end
      totals.batches, totals.samples = totals.batches + #batches, totals.samples + samples
      totals.loss = totals.loss + loss
      if pass.after(loss / samples, extra) then
         break
      end
   end
   if totals.batches == 0 then
      errors.raise("%s: the loader gave no batches", pass.who)
   end
end

return epoch
