-- The running totals of a pass over a loader: its batches, its loss, and each metric. In data-parallel
-- training the metrics cover this rank's samples, while the batches and the loss cover all ranks.

local LossSum = require "grain.train.loss_sum"
local autograd = require "grain.autograd.autograd"
local errors = require "grain.core.errors"
local native = require "grain.ffi.native"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

---@class grain.EpochStats
---@field batches integer
---@field loss grain.LossSum
---@field metric_specs grain.MetricSpec[]
---@field meters grain.Meter[]
local EpochStats = {}
EpochStats.__index = EpochStats

---@param metric_specs grain.MetricSpec[]
---@return grain.EpochStats
function EpochStats.new(metric_specs)
   local meters = {}
   for i, spec in ipairs(metric_specs) do
      meters[i] = spec.start()
   end
   return setmetatable(
      { batches = 0, loss = LossSum.new(), metric_specs = metric_specs, meters = meters },
      EpochStats
   )
end

--- Adds one batch to the metrics.
---@param output any
---@param target any
---@param samples integer
function EpochStats:update_metrics(output, target, samples)
   for _, meter in ipairs(self.meters) do
      autograd.no_grad(meter.add, meter, output, target, samples)
   end
end

--- The loss and each metric, by name.
---@return table<string, any>
function EpochStats:row()
   local row = { loss = self.loss:value() }
   for i, spec in ipairs(self.metric_specs) do
      row[spec.name] = self.meters[i]:value()
   end
   return row
end

--- The metrics' tallies, as one float64 vector.
---@return grain.Tensor
function EpochStats:tallies()
   local numbers = {}
   local function put(number)
      numbers[#numbers + 1] = number
   end
   for _, meter in ipairs(self.meters) do
      meter:write(put)
   end
   return (tables.to_tensor(numbers, "float64"))
end

--- Adds a vector from `tallies` to the metrics.
---@param tallies grain.Tensor
function EpochStats:add_tallies(tallies)
   local numbers, count, used = native.values(tallies), tallies:numel(), 0
   local function take()
      if used == count then
         errors.raise("the tallies are not those of these metrics")
      end
      used = used + 1
      return numbers[used - 1]
   end
   for _, meter in ipairs(self.meters) do
      meter:read(take)
   end
end

return EpochStats
