-- Converting the weights that are being loaded into a chain to the form that each layer has there: float32,
-- int8 or int4.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local quantize = require "grain.chain.quantize"
local quantized = require "grain.chain.quantized_weight"
local tables = require "grain.tensor.tables"
local transaction = require "grain.tensor.transaction"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

---@param who string
---@param name string
---@param found integer[]
---@param layer grain.Chain
local function check_shape(who, name, found, layer)
   local there, here = tables.shape_text(found), tables.shape_text(quantized.describe(layer).shape)
   if there ~= here then
      errors.raise("%s: %s has shape %s there but %s in this chain", who, name, there, here)
   end
end

--- Replaces a layer's three buffers in `source` by their weight, unless the layer has that very format.
---@param who string
---@param layer grain.Chain
---@param name string of the weight
---@param source table<string, any>
local function decode(who, layer, name, source)
   local codes, scales, sizes = source[name .. "_codes"], source[name .. "_scales"], source[name .. "_shape"]
   if not (codes and scales and sizes) or source[name] or tables.shape_text(sizes.shape) ~= "2" then
      return
   end
   local own, is_transposed = quantized.of(layer), quantize.is_transposed(layer)
   local shape = transaction.in_memory(sizes):to("int64"):totable()
   check_shape(who, name, is_transposed and { shape[2], shape[1] } or shape, layer)
   if not (own and codes.shape[3] == layer.weight_codes:size(3)) then
      local matrix = quantized.converting(
         who,
         name,
         quantized.decode,
         transaction.in_memory(codes),
         transaction.in_memory(scales),
         shape
      )
      source[name] = is_transposed and matrix:t() or matrix
      source[name .. "_codes"], source[name .. "_scales"], source[name .. "_shape"] = nil, nil, nil
   end
end

--- Replaces a quantised layer's weight in `source` by its three buffers.
---@param who string
---@param layer grain.Chain
---@param name string of the weight
---@param source table<string, any>
local function encode(who, layer, name, source)
   local own = quantized.of(layer)
   if own and source[name] and not source[name .. "_codes"] then
      check_shape(who, name, source[name].shape, layer)
      local weight = transaction.in_memory(source[name])
      local matrix = own.is_transposed and weight:t() or weight
      source[name] = nil
      source[name .. "_codes"], source[name .. "_scales"], source[name .. "_shape"] =
         unpack(quantized.converting(who, name, quantized.encode_tensor, matrix, own.format))
   end
end

--- Returns a copy of `source` that suits the chain.
---@param who string
---@param chain grain.Chain
---@param source table<string, grain.Tensor|grain.Unread>
---@return table<string, grain.Tensor|grain.Unread>
return function(who, chain, source)
   source = check.merge(source)
   local function convert(layer, name)
      if members.is_chain(layer) and (quantized.of(layer) or quantize.format_for(layer, "int8")) then
         decode(who, layer, name, source)
         encode(who, layer, name, source)
      end
   end
   convert(chain, "weight")
   members.search(chain, function(value, path)
      convert(value, path .. ".weight")
   end)
   return source
end
