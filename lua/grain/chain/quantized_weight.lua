-- The quantised weight of one Linear or Embedding layer: making it, holding it, and reading it back.
--
-- Such a layer has three buffers in place of its `weight`; docs/formats.md specifies them. They stand for a
-- matrix of outputs × inputs, which is an Embedding's weight, or the transpose of a Linear's.

local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local scopes = require "grain.tensor.scope"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local quantized = {}

---@alias grain.QuantizedFormat "int8"|"int4"

---@class grain.Quantized
---@field format grain.QuantizedFormat
---@field shape integer[] outputs and inputs
---@field is_transposed boolean whether the layer's `weight` is inputs × outputs

quantized.FORMATS = { "int8", "int4" }
quantized.BUFFERS = { "weight_codes", "weight_scales", "weight_shape" }

local GROUP_OUTPUTS, BLOCK_INPUTS, SLAB_WEIGHTS, MOST_SHARED = 16, 32, 2 ^ 18, 2 ^ 22

---@param layer grain.Chain
---@return grain.Quantized?
function quantized.of(layer)
   return members.state(layer).quantized
end
jit.on(quantized.of) -- every Linear's forward calls it

--- Raises if the layer is quantised, for a method that would write to its `weight`.
---@param who string
---@param layer grain.Chain
function quantized.refuse(who, layer)
   if quantized.of(layer) then
      errors.raise("%s: the layer's weight is quantized; call grain.dequantize first", who)
   end
end

--- Calls `fn(...)`, which converts a weight, and names that weight in its error.
---@param who string
---@param name string
---@param fn function
---@param ... any
---@return any
function quantized.converting(who, name, fn, ...)
   local ok, result = pcall(fn, ...)
   if not ok then
      errors.propagate(not errors.is_interruption(result), result)
      errors.raise("%s: %s: %s", who, name, errors.reason(result))
   end
   return result
end

--- The shapes of a matrix's codes and scales.
---@param shape integer[] outputs and inputs
---@param format grain.QuantizedFormat
---@return { uint8: integer[], bfloat16: integer[] } by their dtypes
local function stored_shapes(shape, format)
   local groups, blocks = math.ceil(shape[1] / GROUP_OUTPUTS), math.ceil(shape[2] / BLOCK_INPUTS)
   return {
      uint8 = { groups, blocks, format == "int8" and 8 or 4, GROUP_OUTPUTS, 4 },
      bfloat16 = { groups, blocks, GROUP_OUTPUTS },
   }
end

--- Memory that a model's smaller matrices share. Together they fill huge pages, as a large one does alone,
--- and are read about 15% faster.
---@class grain.QuantizedArena
---@field [string] { elements: grain.Tensor, used: integer } for each dtype

--- An arena for the CPU's matrices in a list.
---@param matrices { shape: integer[], format: grain.QuantizedFormat, device: string }[]
---@return grain.QuantizedArena
function quantized.new_arena(matrices)
   local arena = {}
   for _, dtype in ipairs({ "uint8", "bfloat16" }) do
      local count = 0
      for _, matrix in ipairs(matrices) do
         local size = tables.count(stored_shapes(matrix.shape, matrix.format)[dtype])
         count = count + (matrix.device == "cpu" and size <= MOST_SHARED and size or 0)
      end
      arena[dtype] = { elements = ops.empty({ count }, { dtype = dtype, device = "cpu" }), used = 0 }
   end
   return arena
end

---@param arena grain.QuantizedArena?
---@param shape integer[]
---@param dtype string
---@param device string
---@return grain.Tensor
local function allocate(arena, shape, dtype, device)
   local size, shared = tables.count(shape), arena and arena[dtype]
   if not shared or device ~= "cpu" or size > MOST_SHARED then
      return (ops.empty(shape, { dtype = dtype, device = device }))
   end
   shared.used = shared.used + size
   return (shared.elements:narrow(1, shared.used - size + 1, size):view(shape))
end

--- The codes and scales of some rows. The op's own error would give a position among those rows alone.
---@param rows grain.Tensor
---@param format grain.QuantizedFormat
---@return grain.Tensor, grain.Tensor
local function round(rows, format)
   local ok, codes, scales = pcall(ops.quantize_weight, rows, format)
   if not (ok or errors.is_interruption(codes) or rows:isfinite():all():item()) then
      errors.raise("it holds NaN or infinity")
   end
   return errors.propagate(ok, codes, scales)
end

--- The three buffers for a matrix. It is read a slab of outputs at a time, so it need not be in memory.
---@param read fun(first: integer, count: integer): grain.Tensor gives that many rows, counting from 0
---@param shape integer[] outputs and inputs
---@param format grain.QuantizedFormat
---@param device string
---@param arena? grain.QuantizedArena one that was made with this matrix in its list
---@return grain.Tensor[]
function quantized.encode(read, shape, format, device, arena)
   local shapes = stored_shapes(shape, format)
   local codes = allocate(arena, shapes.uint8, "uint8", device)
   local scales = allocate(arena, shapes.bfloat16, "bfloat16", device)
   local slab = math.max(math.floor(SLAB_WEIGHTS / shape[2] / GROUP_OUTPUTS), 4) * GROUP_OUTPUTS
   for first = 0, shape[1] - 1, slab do
      scopes.strict(function()
         local own_codes, own_scales = round(read(first, math.min(slab, shape[1] - first)), format)
         codes:narrow(1, first / GROUP_OUTPUTS + 1, own_codes:size(1)):copy_(own_codes:to(device))
         scales:narrow(1, first / GROUP_OUTPUTS + 1, own_scales:size(1)):copy_(own_scales:to(device))
      end)
   end
   local sizes = ops.full({ 2 }, shape[2], { dtype = "int64", device = device })
   sizes:narrow(1, 1, 1):fill_(shape[1])
   return { members.buffer(codes), members.buffer(scales), members.buffer(sizes) }
end

--- As `encode`, for a matrix in memory.
---@param matrix grain.Tensor outputs × inputs
---@param format grain.QuantizedFormat
---@param arena? grain.QuantizedArena
---@return grain.Tensor[]
function quantized.encode_tensor(matrix, format, arena)
   local function read(first, count)
      return matrix:narrow(1, first + 1, count)
   end
   return quantized.encode(read, matrix.shape, format, matrix.device, arena)
end

--- The matrix of outputs × inputs, in float32.
---@param codes grain.Tensor
---@param scales grain.Tensor
---@param shape integer[]
---@return grain.Tensor
function quantized.decode(codes, scales, shape)
   local ids = ops.arange(shape[1], { dtype = "int64", device = codes.device })
   return (ops.quantized_embedding(ids, codes, scales, shape))
end

--- What reading a quantised layer's `weight` gives: a new tensor, with the shape that the weight had.
---@param layer grain.Chain
---@return grain.Tensor
function quantized.weight_of(layer)
   local own = quantized.of(layer) --[[@as grain.Quantized]]
   local matrix = quantized.decode(layer.weight_codes, layer.weight_scales, own.shape)
   return own.is_transposed and matrix:t() or matrix
end

--- The shape, dtype and device of a layer's `weight`, without the cost of reading a quantised one.
---@param layer grain.Chain
---@return { shape: integer[], dtype: string, device: string }
function quantized.describe(layer)
   local own = quantized.of(layer)
   if not own then
      return layer.weight
   end
   local shape = own.is_transposed and { own.shape[2], own.shape[1] } or own.shape
   return { shape = shape, dtype = "float32", device = layer.weight_codes.device }
end

--- Replaces the layer's weight. Assigning a parameter to `weight` undoes this.
---@param layer grain.Chain
---@param buffers grain.Tensor[]
---@param own grain.Quantized
function quantized.install(layer, buffers, own)
   layer.weight = nil
   for i, key in ipairs(quantized.BUFFERS) do
      layer[key] = buffers[i]
   end
   members.state(layer).quantized = own
end

--- Drops the buffers of a layer that is getting another weight.
---@param layer grain.Chain
function quantized.remove(layer)
   members.state(layer).quantized = nil
   for _, key in ipairs(quantized.BUFFERS) do
      layer[key] = nil
   end
end

--- A frozen, row-major float32 parameter with the values of a quantised layer's weight.
---@param layer grain.Chain
---@return grain.Tensor
function quantized.as_parameter(layer)
   local weight = members.parameter(scopes.strict(function()
      return quantized.weight_of(layer):contiguous()
   end))
   weight.requires_grad = false
   return weight
end

--- Gives a layer a float32 weight of its own, if it is quantised.
---@param layer grain.Chain
function quantized.restore(layer)
   if quantized.of(layer) then
      layer.weight = quantized.as_parameter(layer)
   end
end

return quantized
