-- The quantised weight of one Linear or Embedding layer: making it, holding it, and reading it back.
--
-- Such a layer has three buffers in place of its `weight`; docs/formats.md specifies them. They stand for a
-- matrix of outputs × inputs, which is an Embedding's weight, or the transpose of a Linear's.

local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local scopes = require "grain.tensor.scope"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local quantized = {}

---@alias grain.QuantizedFormat "int8"|"int4"

---@class grain.Quantized
---@field format grain.QuantizedFormat
---@field shape integer[] outputs and inputs
---@field is_transposed boolean whether the layer's `weight` is inputs × outputs

quantized.FORMATS = { "int8", "int4" }
quantized.BUFFERS = { "weight_codes", "weight_scales", "weight_shape" }

local GROUP_OUTPUTS, BLOCK_INPUTS, SLAB_WEIGHTS = 16, 32, 2 ^ 18

---@param layer grain.Chain
---@return grain.Quantized?
function quantized.of(layer)
   return members.state(layer).quantized
end

--- Raises if the layer is quantised, for a method that would write to its `weight`.
---@param who string
---@param layer grain.Chain
function quantized.refuse(who, layer)
   if quantized.of(layer) then
      errors.raise("%s: the layer's weight is quantized; call grain.dequantize first", who)
   end
end

--- The three buffers for a matrix. It is read a slab of outputs at a time, so it need not be in memory.
---@param read fun(first: integer, count: integer): grain.Tensor gives that many rows, counting from 0
---@param shape integer[] outputs and inputs
---@param format grain.QuantizedFormat
---@param device string
---@return grain.Tensor[]
function quantized.encode(read, shape, format, device)
   local groups, blocks = math.ceil(shape[1] / GROUP_OUTPUTS), math.ceil(shape[2] / BLOCK_INPUTS)
   local codes = ops.empty(
      { groups, blocks, format == "int8" and 8 or 4, GROUP_OUTPUTS, 4 },
      { dtype = "uint8", device = device }
   )
   local scales = ops.empty({ groups, blocks, GROUP_OUTPUTS }, { dtype = "bfloat16", device = device })
   local slab = math.max(math.floor(SLAB_WEIGHTS / shape[2] / GROUP_OUTPUTS), 4) * GROUP_OUTPUTS
   for first = 0, shape[1] - 1, slab do
      scopes.strict(function()
         local own_codes, own_scales =
            ops.quantize_weight(read(first, math.min(slab, shape[1] - first)), format)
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
---@return grain.Tensor[]
function quantized.encode_tensor(matrix, format)
   local function read(first, count)
      return matrix:narrow(1, first + 1, count)
   end
   return quantized.encode(read, matrix.shape, format, matrix.device)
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
