-- Converters for Torch7's modules that have no weights and no layer of their own in grain.

local Chain = require("grain.chain.base").Chain
local Dropout = require("grain.chain.dropout").Dropout
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local fields = require "grain.torch7.fields"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local converters = {}

local NUMBER = check.number()

for name, op in entries({ Abs = ops.abs, Exp = ops.exp, Log = ops.log, Square = ops.square }) do
   converters[name] = function()
      return op
   end
end

for name, op in entries({ AddConstant = ops.add, MulConstant = ops.mul }) do
   converters[name] = function(module)
      local constant = fields.get(module, "constant_scalar", NUMBER)
      return function(x)
         return op(x, constant)
      end
   end
end

function converters.Threshold(module)
   local threshold, value = fields.get(module, "threshold", NUMBER), fields.get(module, "val", NUMBER)
   return function(x)
      return ops.masked_fill(x, ops.le(x, threshold), value)
   end
end

--- The classes are on the first axis of one sample, which has one axis or three, and else on the second.
for name, op in entries({ SoftMax = ops.softmax, LogSoftMax = ops.log_softmax }) do
   converters[name] = function()
      return function(x)
         return op(x, x.ndim % 2 == 1 and 1 or 2)
      end
   end
end

converters.SpatialSoftMax, converters.SpatialLogSoftMax = converters.SoftMax, converters.LogSoftMax

--- Dropout as first published, which scales at evaluation. It may drop whole channels of images.
---@class grain.Torch7Dropout: grain.Chain
local PlainDropout = Chain:extend("PlainDropout")

---@param p number
---@param by_channel boolean
function PlainDropout:init(p, by_channel)
   self.p, self.by_channel = check.argument("Dropout", "p", p, check.fraction()), by_channel
end

---@param x grain.Tensor
---@return grain.Tensor
function PlainDropout:forward(x)
   if self.training then
      local sample = self.by_channel and ops.narrow(ops.narrow(x, -1, 1, 1), -2, 1, 1) or x
      x = x * ops.dropout(ops.ones_like(sample), self.p, true)
   end
   return x * (1 - self.p)
end

function converters.Dropout(module)
   return module.v2 and Dropout(module.p) or PlainDropout(module.p, false)
end

function converters.SpatialDropout(module)
   return PlainDropout(module.p, true)
end

local SHAPE = check.rule("a short list of sizes", function(value)
   return check.tensor().test(value) and value.ndim == 1 and value:numel() <= 12
end)()

--- A module's `size`, the product of those sizes that are given, and whether one is left to infer.
---@param module table
---@return integer[] shape, integer count, boolean infers
local function shape_in(module)
   local shape = fields.get(module, "size", SHAPE):totable()
   local count = tables.count(shape)
   return shape, math.abs(count), count < 0
end

function converters.Reshape(module)
   local shape, count = shape_in(module)
   local batched = module.batchMode
   return function(x)
      if batched == false or (batched == nil and x:numel() == count and x:size(1) ~= 1) then
         return ops.reshape(x, shape)
      end
      return ops.reshape(x, x:size(1), unpack(shape))
   end
end

--- Unlike Torch7's, it keeps a batch of one.
function converters.View(module)
   local shape, count, infers = shape_in(module)
   local sample_rank = fields.optional(module, "numInputDims", NUMBER)
   return function(x)
      local outer, batch = x.ndim - (sample_rank or x.ndim), 1
      for axis = 1, outer do
         batch = batch * x:size(axis)
      end
      batch = infers and batch or x:numel() / count
      local is_batch_of_one = not (sample_rank or infers) and x:size(1) == 1 and shape[1] ~= 1
      if batch == 1 and outer <= 0 and not is_batch_of_one then
         return ops.reshape(x, shape)
      end
      return ops.reshape(x, batch, unpack(shape))
   end
end

local SWAPS = check.list("a list of pairs of axes", function(swap)
   return check.is_list_of(swap, NUMBER.test) and #swap == 2
end)()

function converters.Transpose(module)
   local swaps = fields.get(module, "permutations", SWAPS)
   local sample_rank = fields.optional(module, "numInputDims", NUMBER)
   return function(x)
      local shift = sample_rank and x.ndim - sample_rank or 0
      for _, swap in ipairs(swaps) do
         x = ops.transpose(x, swap[1] + shift, swap[2] + shift)
      end
      return x
   end
end

for name, mode in entries({ Zero = "constant", Reflection = "reflect", Replication = "replicate" }) do
   converters["Spatial" .. name .. "Padding"] = function(module)
      local margins = {}
      for i, side in ipairs({ "l", "r", "t", "b" }) do
         margins[i] = fields.get(module, "pad_" .. side, NUMBER)
      end
      return function(x)
         return ops.pad(x, margins, mode)
      end
   end
end

local FOLDS = { CAddTable = ops.add, CSubTable = ops.sub, CMulTable = ops.mul, CMaxTable = ops.maximum }

for name, op in entries(FOLDS) do
   converters[name] = function()
      return function(list)
         local result = list[1]
         for i = 2, #list do
            result = op(result, list[i])
         end
         return result
      end
   end
end

function converters.JoinTable(module)
   local axis, sample_rank = fields.get(module, "dimension", NUMBER), module.nInputDims
   return function(list)
      local is_batch = axis > 0 and list[1].ndim - 1 == sample_rank
      return ops.cat(list, is_batch and axis + 1 or axis)
   end
end

function converters.SelectTable(module)
   local index = fields.get(module, "index", NUMBER)
   return function(list)
      return list[index < 0 and #list + index + 1 or index]
   end
end

return converters
