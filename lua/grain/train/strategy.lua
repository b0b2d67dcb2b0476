-- The strategy of a training run in one process. grain.train.data_parallel has the same methods for several
-- processes, and `fit` does everything that may involve other ranks through them.

local comm = require "grain.ffi.comm"
local epoch = require "grain.train.epoch"
local loaders = require "grain.data.loader"
local lazy_require = require "grain.core.lazy_require"
local step = require "grain.train.step"

--- Rank 0 prints and saves.
---@class grain.Strategy: grain.Replica
---@field model grain.Chain
---@field config table the options
local Strategy = {}
Strategy.__index = Strategy

---@param model grain.Chain
---@param config table
---@return grain.Strategy
function Strategy.single_process(model, config)
   return setmetatable({ rank = 0, size = 1, model = model, config = config }, Strategy)
end

--- The data-parallel strategy under mpirun or srun, and otherwise that of one process.
---@param model grain.Chain
---@param config table
---@return grain.Strategy
function Strategy.new(model, config)
   return comm.size == 1 and Strategy.single_process(model, config)
      or lazy_require("grain.train.data_parallel").new(model, config)
end

--- Calls `fn(...)`, within which the other methods may be used.
---@param _ grain.Strategy
---@param fn function
---@param ... any
function Strategy.run(_, fn, ...)
   fn(...)
end

--- Raises unless all ranks have the same settings.
---@param _ grain.Strategy
---@param _t grain.Training
function Strategy.check_same_settings(_, _t) end

--- Starts a pass over this rank's shard of each batch. An empty shard is an empty list.
---@param data grain.Loader
---@return fun(): any[]?
function Strategy:batches(data)
   return loaders.batches_for_rank(data, self) or epoch.batches(data:batches())
end

---@return grain.Update
function Strategy:update()
   return (step.update(self))
end

--- The sum, or the maximum, of each number over the ranks.
---@param _ grain.Strategy
---@param _how "sum"|"max"
---@param ... number
---@return number ...
function Strategy.all_reduce(_, _how, ...)
   return ...
end

--- The loss and the metrics of a pass, over all ranks.
---@param _ grain.Strategy
---@param totals grain.EpochStats
---@return table<string, any>
function Strategy.row(_, totals)
   return (totals:row())
end

--- Copies rank 0's buffers, such as batch norm's statistics, to every rank.
function Strategy.broadcast_buffers(_) end

return Strategy
