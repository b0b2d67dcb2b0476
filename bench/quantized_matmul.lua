-- The speed of `quantized_linear`: the weights that it reads, and the operations that it does, each second.
-- Each shape cycles through many matrices, as a model's layers do, so that none stays in the caches.
--
--     scripts/grain bench/quantized_matmul.lua [ROWS...]

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local grain = require "grain"
local timing = require "lib.timing"

local SHAPES = { { 192, 576 }, { 576, 576 }, { 1536, 576 }, { 576, 1536 }, { 49152, 576 }, { 4096, 4096 } }
local MOST_BYTES, MOST_OPERATIONS = 96e6, 1e10

---@param shape integer[] outputs and inputs
---@param format string
---@param rows integer
---@return number bytes, number operations each second
local function measure(shape, format, rows)
   local codes, scales = grain.quantize_weight(grain.ones(shape), format)
   local bytes, operations = codes:numel() + 2 * scales:numel(), 2 * rows * shape[1] * shape[2]
   local count, matrices = math.ceil(math.min(MOST_BYTES / bytes, MOST_OPERATIONS / operations)), {}
   for i = 1, count do
      matrices[i] = { codes:clone(), scales:clone() }
   end
   local run = grain.compile(function(x)
      local y
      for _, matrix in ipairs(matrices) do -- the sum, which the kernel takes in, keeps each call needed
         local product = grain.quantized_linear(x, matrix[1], matrix[2], shape)
         y = y and y + product or product
      end
      return y
   end)
   local x, times = grain.randn(rows, shape[2]), {}
   local sample = timing.sampler(function()
      grain.scope(run, x)
   end)
   for i = 1, 7 do
      times[i] = sample(i > 2 and 0.01 or 0) / count
   end
   return bytes / timing.median(times), operations / timing.median(times)
end

print("outputs x inputs   rows   int8 GB/s    GOP/s   int4 GB/s    GOP/s")
for _, rows in ipairs(arg[1] and arg or { 1, 4, 16, 256 }) do
   for _, shape in ipairs(SHAPES) do
      local line = ("%7d x %-6d %6d"):format(shape[1], shape[2], rows)
      for _, format in ipairs({ "int8", "int4" }) do
         local bytes, operations = grain.scope(measure, shape, format, tonumber(rows))
         line = line .. ("%12.1f %8.0f"):format(bytes / 1e9, operations / 1e9)
      end
      print(line)
   end
end
