-- How the losses that ranks find for their parts of a batch make up the loss of the whole batch.

local handles = require "grain.ffi.handles"
local losses = require "grain.chain.losses"
local ops = require "grain.ops"
local step = require "grain.train.step"

local portions = {}

local USUAL_IGNORE_INDEX = -100

--- The options of a loss, if it is one of grain's chains.
---@param loss any
---@return table?
local function options_of(loss)
   local meta = getmetatable(loss)
   local class = type(meta) == "table" and losses[meta.__name]
   return class and loss.forward == class.forward and loss.options or nil
end

--- Whether a loss is a sum, so that the parts' losses add up as they are.
---@param loss any
---@return boolean
function portions.add_up(loss)
   return (options_of(loss) or {}).reduction == "sum"
end

--- Over how much a loss of class labels averages: the labels that count, each by its class's weight.
---@param labels grain.Tensor
---@param options table
---@param weight? grain.Tensor
---@return number
local function mass_of_labels(labels, options, weight)
   local counted = labels:ne(options.ignore_index or USUAL_IGNORE_INDEX)
   local are_soft = weight
      and labels.dtype:find("float")
      and labels.ndim > 1
      and labels:size(options.axis or -1) == weight:numel()
   if not weight or are_soft then
      return counted:sum():item()
   end
   -- A bad label is for the loss to report.
   local classes = labels:to("int64"):clamp(0, weight:numel() - 1):flatten()
   return (ops.index_select(weight:flatten(), 1, classes) * counted:flatten()):sum():item()
end

--- What a loss that is a mean divides by, for this rank's part of a batch. Where grain cannot see into the
--- loss, that is taken to be the number of samples.
---@param loss any
---@param batch any[]
---@return number
function portions.mass(loss, batch)
   local target, options = batch[#batch], options_of(loss)
   local name = options and getmetatable(loss).__name
   if not handles.is_tensor(target) then
      return (step.samples(batch))
   elseif name == "CrossEntropy" or name == "NLL" then
      return (mass_of_labels(target, loss.options, loss.weight))
   elseif loss == ops.cross_entropy or loss == ops.nll_loss then
      return (mass_of_labels(target, {}))
   end
   return (step.samples(batch))
end

return portions
