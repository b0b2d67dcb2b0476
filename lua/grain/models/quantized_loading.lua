-- Reading a published model's matrices straight into their quantised form.

local quantize = require "grain.chain.quantize"
local quantized = require "grain.chain.quantized_weight"
local scopes = require "grain.tensor.scope"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

---@param matrix table
---@param arena grain.QuantizedArena
local function read_matrix(matrix, arena)
   local layer, entry, format = matrix.weight.layer, matrix.entry, matrix.format
   local is_transposed = quantize.is_transposed(layer)
   local buffers = scopes.strict(function()
      if is_transposed ~= matrix.weight.is_transposed then -- the file has inputs × outputs
         return quantized.encode_tensor(entry:read():t():to(matrix.device), format, arena)
      end
      local function read(first, count)
         return entry:rows(first, count):read()
      end
      return quantized.encode(read, matrix.shape, format, matrix.device, arena)
   end)
   quantized.install(layer, buffers, { format = format, shape = matrix.shape, is_transposed = is_transposed })
end

--- Reads each stored weight that gets a format, and returns the set of their places in `list`.
---@param list grain.Weight[]
---@param found table<integer, grain.StoredTensor>
---@param blueprint grain.Blueprint
---@return table<integer, true>
return function(list, found, blueprint)
   local matrices, is_read = {}, {}
   for i, weight in ipairs(list) do
      local format = found[i]
         and weight.path:find("%.weight$")
         and quantize.format_for(weight.layer, blueprint.quantize)
      if format then
         local shape = quantize.matrix_shape(weight.layer)
         table.insert(
            matrices,
            { weight = weight, entry = found[i], shape = shape, format = format, device = blueprint.device }
         )
         is_read[i] = true
      end
   end
   local arena = quantized.new_arena(matrices)
   for _, matrix in ipairs(matrices) do
      quantized.converting("from_pretrained", matrix.weight.name, read_matrix, matrix, arena)
   end
   return is_read
end
