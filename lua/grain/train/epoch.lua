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
---@field run fun(batches: any[][]): any[][], any gives the loss, output and target of each
---@field after fun(loss: number, extra: any): any ends the pass by returning true

--- How many batches come next, and those of which this rank has a part.
---@param pass grain.Pass
---@return integer?, any[][]
local function next_group(pass)
   local count, group = 0, {}
   for batch in pass.batches do
      count, group[#group + 1] = count + 1, batch[1] ~= nil and batch or nil
      if count == pass.group then
         break
      end
   end
   return count > 0 and count or nil, group
end

--- Adds what is left of a pass to its totals.
---@param pass grain.Pass
function epoch.run(pass)
   local totals = pass.totals
   for count, batches in next_group, pass do
      local results, extra = pass.run(batches)
      local loss, samples = 0, 0
      for i, result in ipairs(results) do
         local size = step.samples(batches[i])
         loss, samples = loss + size * result[1]:item(), samples + size
         totals:measure(result[2], result[3], size)
      end
      loss, samples = pass.team:combine("sum", loss, samples)
      totals.batches, totals.samples = totals.batches + count, totals.samples + samples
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
