-- What some ops imply about their inputs: the shape of one that was not given, and its first values.

local init = require "grain.init"

---@class grain.InputRule
---@field shape? fun(shapes: table<string, integer[]>, args: table): integer[]? -1 is any size
---@field dtype? string if not the first input's
---@field wide? boolean float32 if the first input has half precision
---@field init? fun(x: grain.Tensor)

---@param shape integer[]?
---@param axis integer
---@return integer
local function size(shape, axis)
   return shape and shape[axis > 0 and axis or #shape + 1 + axis] or -1
end

---@param rank integer
---@param axis integer
---@param extent number
---@return integer[]?
local function only(rank, axis, extent)
   local shape = {}
   for i = 1, rank do
      shape[i] = i == axis and extent >= 0 and math.ceil(extent) or -1
   end
   return shape
end

---@param shape integer[]
---@param axis integer
---@return integer[]
local function without(shape, axis)
   local rest = { unpack(shape) }
   table.remove(rest, axis > 0 and axis or math.max(#shape + 1 + axis, 1))
   return rest
end

--- Uniform within 1 / sqrt(fan-in) of zero, as chains start.
---@param outputs_axis integer
---@return fun(x: grain.Tensor)
local function within_fan(outputs_axis)
   return function(x)
      local bound = 1 / math.sqrt(math.max(x:numel() / math.max(size(x.shape, outputs_axis), 1), 1))
      init.uniform(x, -bound, bound)
   end
end

---@param shape fun(shapes: table, args: table): integer[]
---@return table<string, grain.InputRule>
local function norm(shape)
   return {
      weight = { shape = shape, init = init.ones },
      bias = { shape = shape, init = init.zeros },
      running_mean = { shape = shape, init = init.zeros, wide = true },
      running_var = { shape = shape, init = init.ones, wide = true },
   }
end

local function channels(shapes)
   return { size(shapes.x, 2) }
end

local function last_axes(_, args)
   return type(args.normalized_shape) == "table" and args.normalized_shape or { args.normalized_shape }
end

local function class_labels(shapes, args)
   return without(shapes[1], args.axis or -1)
end

local function like_first(shapes)
   return shapes[1]
end

-- `shapes` holds those of the earlier parameters by name, and the first one's also at 1. An op's
-- rule under "*" is for its second parameter, whatever that is called.
---@type table<string, table<string, grain.InputRule>>
local by_op = {
   linear = {
      weight = {
         shape = function(shapes)
            return { size(shapes.x, -1), -1 }
         end,
         init = within_fan(2),
      },
      bias = {
         shape = function(shapes)
            return { size(shapes.weight, 2) }
         end,
         init = init.zeros,
      },
   },
   conv = {
      weight = {
         shape = function(shapes, args)
            return only(#shapes.x, 2, size(shapes.x, args.channels_last and -1 or 2) / (args.groups or 1))
         end,
         init = within_fan(1),
      },
      bias = {
         shape = function(shapes)
            return { size(shapes.weight, 1) }
         end,
         init = init.zeros,
      },
   },
   conv_transpose = {
      weight = {
         shape = function(shapes, args)
            return only(#shapes.x, 1, size(shapes.x, args.channels_last and -1 or 2))
         end,
         init = within_fan(1),
      },
      bias = {
         shape = function(shapes, args)
            return only(1, 1, size(shapes.weight, 2) * (args.groups or 1))
         end,
         init = init.zeros,
      },
   },
   embedding = { weight = { init = init.normal } },
   prelu = {
      weight = {
         shape = channels,
         init = function(x)
            init.constant(x, 0.25)
         end,
      },
   },
   batch_norm = norm(channels),
   instance_norm = norm(channels),
   group_norm = norm(channels),
   layer_norm = norm(last_axes),
   rms_norm = norm(last_axes),
   softmax_output = {
      label = {
         shape = function(shapes, args)
            return (args.multi_output or args.preserve_shape)
                  and without(shapes.x, args.multi_output and 2 or -1)
               or { size(shapes.x, 1) }
         end,
         dtype = "int64",
      },
   },
   cross_entropy = { ["*"] = { shape = class_labels, dtype = "int64" } },
   nll_loss = { ["*"] = { shape = class_labels, dtype = "int64" } },
   mse_loss = { ["*"] = { shape = like_first } },
}

return {
   by_op = by_op,
   --- For an operand of an elementwise op, where `shapes[1]` is that of the first known one.
   ---@type grain.InputRule
   elementwise = { shape = like_first },
   --- For a chain's parameter that came through JSON, and so without its values.
   any_parameter = within_fan(-1),
}
