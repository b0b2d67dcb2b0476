-- Quantising a model: choosing its layers and their formats, and keeping tied weights tied.

local Embedding = require("grain.chain.embedding").Embedding
local Linear = require("grain.chain.linear").Linear
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local named_layers = require "grain.chain.named_layers"
local native = require "grain.ffi.native"
local quantized = require "grain.chain.quantized_weight"
local transaction = require "grain.tensor.transaction"
local transposed = require "grain.chain.transposed"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local quantize = {}

local FORMAT = check.required(check.one_of(quantized.FORMATS))
local OPTIONS = { embeddings = check.one_of(quantized.FORMATS, "int8"), skip = named_layers.NAMES({}) }

--- The format that a layer gets, if any. One with a forward method of its own would not use the codes.
--- An Embedding is often the last layer too, where 4 bits cost the most accuracy.
---@param layer grain.Chain
---@param format grain.QuantizedFormat
---@param embeddings? grain.QuantizedFormat
---@return grain.QuantizedFormat?
function quantize.format_for(layer, format, embeddings)
   if members.is_instance(layer, Linear) then
      return layer.forward == Linear.forward and format or nil
   end
   return members.is_instance(layer, Embedding)
         and layer.forward == Embedding.forward
         and (embeddings or OPTIONS.embeddings.default)
      or nil
end

--- Whether the layer's `weight` is inputs × outputs.
---@param layer grain.Chain
---@return boolean
function quantize.is_transposed(layer)
   return members.is_instance(layer, Linear)
end

--- The outputs and inputs of a layer's matrix.
---@param layer grain.Chain
---@return integer[]
function quantize.matrix_shape(layer)
   local shape = quantized.describe(layer).shape
   return quantize.is_transposed(layer) and { shape[2], shape[1] } or shape
end

--- Layers that multiply by the same matrix, and so will share their buffers.
---@class grain.TiedLayers
---@field [integer] grain.Chain
---@field path string of the first
---@field format grain.QuantizedFormat
---@field shape integer[] outputs and inputs
---@field device string

--- Groups the layers that get a format by the matrix that they hold. An Embedding comes first in its group,
--- and decides the format.
---@param layers grain.NamedLayer[]
---@param format_of fun(layer: grain.Chain): grain.QuantizedFormat?
---@return grain.TiedLayers[]
local function group_by_matrix(layers, format_of)
   local groups, known = {}, { [true] = {}, [false] = {} }
   for _, takes_linears in ipairs({ false, true }) do
      for _, layer in ipairs(layers) do
         local chain, state = layer.chain, members.state(layer.chain)
         local format = quantize.is_transposed(chain) == takes_linears and format_of(chain)
         local held = state.quantized and state.fields.weight_codes or state.fields.weight
         if format and handles.is_tensor(held) then
            local is_turned = (state.transposed or {}).weight == true
            local by_tensor = known[not state.quantized and is_turned ~= takes_linears]
            if not by_tensor[held] then
               by_tensor[held] = {
                  path = layer.path,
                  format = format,
                  shape = quantize.matrix_shape(chain),
                  device = held.device,
               }
               groups[#groups + 1] = by_tensor[held]
            end
            table.insert(by_tensor[held], chain)
         end
      end
   end
   return groups
end

--- Rounds a group's matrix, and returns the function that gives it to the layers.
---@param group grain.TiedLayers
---@param arena grain.QuantizedArena
---@return fun()
local function prepare(group, arena)
   local weight = group[1].weight:detach()
   local matrix = quantize.is_transposed(group[1]) and weight:t() or weight
   local name = group.path == "" and "weight" or group.path .. ".weight"
   local buffers =
      quantized.converting("quantize", name, quantized.encode_tensor, matrix, group.format, arena)
   return function()
      for _, layer in ipairs(group) do
         local own =
            { format = group.format, shape = group.shape, is_transposed = quantize.is_transposed(layer) }
         quantized.install(layer, buffers, own)
      end
   end
end

--- The layers that `skip` names, and those that LoRA trains whole, with all that is inside them.
---@param layers grain.NamedLayer[]
---@param names string[]
---@return table<grain.Chain, true>
local function skipped(layers, names)
   local roots = {}
   for _, name in ipairs(names) do
      for _, layer in ipairs(named_layers.select("quantize", "layer to skip", layers, name)) do
         roots[#roots + 1] = layer
      end
   end
   for _, layer in ipairs(layers) do
      roots[#roots + 1] = members.state(layer.chain).is_trained_whole and layer or nil
   end
   return named_layers.chains_in(roots)
end

---@param model grain.Chain
---@param format grain.QuantizedFormat
---@param given table
local function replace_weights(model, format, given)
   local layers, changing, commits = named_layers.of(model), {}, {}
   local is_skipped = skipped(layers, given.skip)
   local groups = group_by_matrix(layers, function(layer)
      return not is_skipped[layer] and quantize.format_for(layer, format, given.embeddings) or nil
   end)
   if not groups[1] then
      errors.raise("quantize: the model has no Linear or Embedding layer to quantize")
   end
   for _, group in ipairs(groups) do
      local own = quantized.of(group[1])
      changing[#changing + 1] = not (own and own.format == group.format) and group or nil
   end
   local arena = quantized.new_arena(changing)
   for i, group in ipairs(changing) do
      commits[i] = prepare(group, arena)
   end
   transaction.commit(commits)
end

--- Rounds the weights of the Linear layers to "int8" or "int4", in place, and frees the old ones. Embeddings
--- get the format `embeddings` ("int8"). `skip` names layers to leave alone. Other parameters in half
--- precision become float32.
---@param model grain.Chain
---@param format "int8"|"int4"
---@param options? { embeddings?: "int8"|"int4", skip?: string[] }
---@return grain.Chain model
function quantize.quantize(model, format, options)
   named_layers.check_has_layers("quantize", check.argument("quantize", "model", model, members.CHAIN))
   check.argument("quantize", "format", format, FORMAT)
   replace_weights(model, format, check.options("quantize", options, OPTIONS))
   for _, parameter in ipairs(model:parameters()) do
      if parameter.dtype == "float16" or parameter.dtype == "bfloat16" then
         model:to("float32")
         break
      end
   end
   handles.collect()
   native.release_cached()
   return model
end

--- Gives each quantised layer a float32 weight again, in place, with the rounded values. Those weights are
--- frozen until `unfreeze`.
---@param model grain.Chain
---@return grain.Chain model
function quantize.dequantize(model)
   named_layers.check_has_layers("dequantize", check.argument("dequantize", "model", model, members.CHAIN))
   local layers, commits = named_layers.of(model), {}
   local groups = group_by_matrix(layers, function(layer)
      return quantized.of(layer) and quantized.of(layer).format
   end)
   for i, group in ipairs(groups) do
      local weight = quantized.as_parameter(group[1])
      commits[i] = function()
         for _, layer in ipairs(group) do
            local is_alike = quantize.is_transposed(layer) == quantize.is_transposed(group[1])
            layer.weight = is_alike and weight or transposed.view(weight)
         end
      end
   end
   transaction.commit(commits)
   return model
end

return quantize
