-- Elementwise ops and copies on CUDA against the CPU, at sizes that reach vectors, tails and tiles.

local gpu = require "spec.support.gpu"
local grain = require "grain"

if not gpu.wanted then
   return
end

local device = "cuda"

local DTYPES =
   { "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64" }

local function whole(shape, dtype)
   return grain.randint(0, dtype == "bool" and 2 or 100, shape):to(dtype)
end

local function agree(label, fn, ...)
   local moved = {}
   for i, x in ipairs({ ... }) do
      moved[i] = x:to(device)
   end
   local expected, found = fn(...), fn(unpack(moved))
   assert.equal(expected.dtype, found.dtype, label)
   assert.same(expected.shape, found.shape, label)
   assert.equal(0, found:to("cpu"):ne(expected):sum():item(), label)
end

describe("on CUDA,", function()
   before_each(function()
      grain.seed(1)
   end)

   it("formulas cover every length, offset and broadcast", function()
      for _, dtype in ipairs(DTYPES) do
         for _, length in ipairs({ 1, 3, 4, 8, 13, 1028, 2051 }) do
            for first = 1, 5 do
               local label = ("%s, %d from %d"):format(dtype, length, first)
               agree(label, function(a, b, mask)
                  a, b = a:narrow(2, first, length), b:narrow(1, 1, length)
                  return grain.where(mask, a, b):maximum(a:select(1, 1))
               end, whole({ 3, length + 4 }, dtype), whole({ length }, dtype), whole(
                  { 3, 1 },
                  "bool"
               ))
               agree(label, function(a)
                  return a:narrow(1, first, length):gt(0)
               end, whole({ length + 4 }, dtype))
            end
         end
      end
   end)

   it("a write into a slice leaves its neighbours alone", function()
      for _, dtype in ipairs(DTYPES) do
         for _, width in ipairs({ 1, 6, 16, 33 }) do
            for _, first in ipairs({ 1, 2, 5, 17 }) do
               agree(("%s, %d from %d"):format(dtype, width, first), function(a, b)
                  a = a:clone()
                  a:narrow(2, first, width):copy_(b)
                  a:select(1, 2):narrow(1, first, width):fill_(1)
                  return a
               end, whole({ 3, 64 }, dtype), whole({ 3, width }, dtype))
            end
         end
      end
   end)

   it("transposes cover ragged tiles in every order of axes", function()
      local orders = { { 1, 3, 2 }, { 2, 1, 3 }, { 2, 3, 1 }, { 3, 1, 2 }, { 3, 2, 1 } }
      for _, dtype in ipairs({ "uint8", "bfloat16", "float32", "int64" }) do
         for _, shape in ipairs({ { 3, 70, 33 }, { 17, 2, 64 }, { 1, 32, 32 } }) do
            for _, order in ipairs(orders) do
               agree(dtype .. " " .. table.concat(order), function(x)
                  return x:permute(order):contiguous()
               end, whole(shape, dtype))
            end
         end
      end
   end)

   it("every dtype converts to every other", function()
      local values = { 0, 1, -1, 2.5, -2.5, 255, 300, 65520, 2 ^ 24 + 1, 2 ^ 40, -1e30, 1e-6, 0.1 }
      for _, from in ipairs(DTYPES) do
         for _, to in ipairs(DTYPES) do
            agree(from .. " to " .. to, function(x)
               return x:to(to)
            end, grain.tensor(values, { dtype = "float64" }):to(from))
         end
      end
   end)
end)
