-- Who trains: one process, which is this class, or all the ranks of a job, which is grain.distributed.strategy.
-- `fit` does whatever may involve other ranks through these methods.

local comm = require "grain.ffi.comm"
local epoch = require "grain.train.epoch"
local require_later = require "grain.core.require_later"
local step = require "grain.train.step"

--- Its first rank prints and saves.
---@class grain.Strategy: grain.Seat
---@field model grain.Chain
---@field given table the options
local Strategy = {}
Strategy.__index = Strategy

---@param model grain.Chain
---@param given table
---@return grain.Strategy
function Strategy.alone(model, given)
   return setmetatable({ rank = 0, size = 1, model = model, given = given }, Strategy)
end

--- The strategy that the launcher, if there is one, has set up.
---@param model grain.Chain
---@param given table
---@return grain.Strategy
function Strategy.gather(model, given)
   return comm.size == 1 and Strategy.alone(model, given)
      or require_later("grain.train.data_parallel").new(model, given)
end

--- Calls `fn(...)`, within which the other methods may be used.
---@param _ grain.Strategy
---@param fn function
---@param ... any
function Strategy.work(_, fn, ...)
   fn(...)
end

--- Raises unless all ranks have the same settings.
---@param _ grain.Strategy
---@param _t grain.Training
function Strategy.agree(_, _t) end

--- Starts a pass over this rank's part of each batch. One of which it has no part is an empty list.
---@param _ grain.Strategy
---@param data grain.Loader
---@return fun(): any[]?
function Strategy.batches(_, data)
   return (epoch.batches(data:batches()))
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
function Strategy.combine(_, _how, ...)
   return ...
end

--- The loss and the metrics of a pass, over all ranks.
---@param _ grain.Strategy
---@param totals grain.Totals
---@return table<string, any>
function Strategy.row(_, totals)
   return (totals:row())
end

--- Gives all ranks the first one's buffers, such as the statistics of batch normalisation.
function Strategy.share_buffers(_) end

return Strategy
