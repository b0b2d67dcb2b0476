-- Products, convolutions and norms on CUDA against the CPU, at random ragged shapes and layouts.

local entries = require "grain.core.entries"
local gpu = require "spec.support.gpu"
local grain = require "grain"

if not gpu.wanted then
   return
end

local device = "cuda"

local random = math.random
local FLOATS = { "float32", "float64", "float16", "bfloat16" }
local TOLERANCES = { int64 = 0, float64 = 1e-10, float32 = 1e-4, float16 = 2e-3, bfloat16 = 1.6e-2 }

local function pick(list)
   return list[random(#list)]
end

local function joined(list, ...)
   local all = { unpack(list) }
   for _, item in ipairs({ ... }) do
      all[#all + 1] = item
   end
   return all
end

--- Small whole numbers, whose sums even halves hold exactly.
local function whole(shape, dtype)
   return (grain.rand(shape) * 5 - 2):floor():to(dtype)
end

--- Each gives the same values, lying differently in memory.
local LAYOUTS = {
   grain.contiguous,
   function(x) -- by columns
      return x.ndim < 2 and x or x:transpose(-2, -1):contiguous():transpose(-2, -1)
   end,
   function(x) -- with gaps between the rows
      return grain.cat({ x, x }, -1):narrow(-1, 1, x:size(-1))
   end,
   function(x) -- with the second axis innermost, one element into a buffer
      local moved = x.ndim < 3 and x or x:movedim(2, -1)
      local flat = grain.cat({ x:flatten():narrow(1, 1, 1), moved:flatten() }, 1)
      local shifted = flat:narrow(1, 2, x:numel()):view(moved.shape)
      return x.ndim < 3 and shifted or shifted:movedim(-1, 2)
   end,
}

--- Compares the result of `fn`, and its gradients, on the two devices.
local function compare(fn, inputs, tolerance)
   local results, seed = {}, nil
   for i, place in ipairs({ "cpu", device }) do
      local leaves = {}
      for j, x in ipairs(inputs) do
         leaves[j] = (x:numel() > 0 and pick(LAYOUTS) or grain.clone)(x:to(place)):detach()
         leaves[j].requires_grad = x.dtype ~= "int64"
      end
      local y = fn(unpack(leaves))
      seed = seed or whole(y.shape, y.dtype)
      results[i] = y.requires_grad and { y, grain.grad((y * seed:to(place)):sum(), leaves) } or { y }
   end
   for i, wanted in ipairs(results[1]) do
      assert.equal(wanted.dtype, results[2][i].dtype)
      assert.close(wanted, results[2][i], tolerance or TOLERANCES[wanted.dtype])
   end
end

before_each(function()
   math.randomseed(1)
   grain.seed(1)
end)

describe("a CUDA product", function()
   local function size()
      return pick({ 1, 2, 3, 8, 17, 33 })
   end

   for _, dtype in ipairs(joined(FLOATS, "int64")) do
      it("matches the CPU in " .. dtype, function()
         for _ = 1, 12 do
            local rows, depth, columns, left, right = size(), size(), size(), {}, {}
            for i = 1, random(0, 3) do
               local batch = random(3)
               left[i], right[i] = pick({ batch, batch, 1 }), pick({ batch, batch, 1 })
            end
            left, right = { unpack(left, random(2)) }, { unpack(right, random(2)) }
            local a = whole(joined(left, rows, depth), dtype)
            compare(grain.matmul, { a, whole(joined(right, depth, columns), dtype) })
            compare(grain.linear, { a, whole({ depth, columns }, dtype), whole({ columns }, dtype) })
         end
      end)

      it("of depth 0 is its bias, in " .. dtype, function()
         compare(grain.linear, { whole({ 19, 0 }, dtype), whole({ 0, 3 }, dtype), whole({ 3 }, dtype) })
      end)
   end

   it("takes more batches than one call to the library does", function()
      local a, b = whole({ 66000, 1, 1 }, "float32"), whole({ 66000, 1, 1 }, "float32")
      assert.close(a * b, grain.matmul(a:to(device), b:to(device)), 0)
   end)
end)

describe("a CUDA convolution", function()
   for _, dtype in ipairs(FLOATS) do
      it("matches the CPU in " .. dtype, function()
         for case = 1, 12 do
            local groups, inputs, outputs = random(2), random(3), random(3)
            local options = { groups = groups, stride = {}, dilation = {}, padding = {} }
            local x, weight = { random(2), groups * inputs }, { groups * outputs, inputs }
            for i = 1, case % 3 + 1 do
               options.stride[i], options.dilation[i], options.padding[i] = random(3), random(2), random(0, 2)
               weight[2 + i] = random(3)
               x[2 + i] = (weight[2 + i] - 1) * options.dilation[i] + random(3)
            end
            options.padding = case % 2 == 0 and "same" or options.padding
            compare(function(a, b, c)
               return grain.conv(a, b, c, options)
            end, { whole(x, dtype), whole(weight, dtype), whole({ groups * outputs }, dtype) })
         end
      end)
   end

   it("decomposes where cuDNN cannot serve", function()
      compare(grain.conv, { whole({ 2, 2, 3, 2, 3, 2 }, "float32"), whole({ 3, 2, 2, 1, 2, 2 }, "float32") })
      compare(grain.conv, { whole({ 0, 2, 5 }, "float32"), whole({ 3, 2, 2 }, "float32") })
      compare(function(a, b)
         return grain.conv_transpose(a, b, { dilation = 3, output_padding = 2 })
      end, { whole({ 2, 3, 4 }, "bfloat16"), whole({ 3, 2, 2 }, "bfloat16") })
   end)
end)

describe("a compiled CUDA step", function()
   for name, shapes in entries({
      linear = { { 5, 7 }, { 7, 3 }, { 3 } },
      conv = { { 2, 3, 5, 4 }, { 4, 3, 2, 3 }, { 4 } },
   }) do
      it("passes a NaN through the relu after " .. name, function()
         local function layer(...)
            return grain[name](...):relu()
         end
         local step = grain.compile(layer)
         for _ = 1, 4 do
            local x, w, b =
               whole(shapes[1], "float32"), whole(shapes[2], "float32"), whole(shapes[3], "float32")
            b[2] = 0 / 0 -- which relu passes on
            assert.close(layer(x, w, b), step(x:to(device), w:to(device), b:to(device)), 1e-5)
         end
         assert.equal(name == "conv", tostring(step):find(" + relu", 1, true) ~= nil)
      end)
   end

   for name, norm in entries({
      rows = function(x)
         return grain.layer_norm(x, { 5 })
      end,
      columns = function(x)
         return grain.batch_norm(x, nil, nil, nil, nil, true)
      end,
      ["columns by given moments"] = function(x, mean, variance)
         return grain.batch_norm(x, mean, variance)
      end,
   }) do
      it("fuses add and relu into a norm of " .. name, function()
         local function block(skip, ...)
            return (norm(...) + skip):relu()
         end
         local step = grain.compile(block)
         for _ = 1, 4 do
            local skip, x, mean, variance =
               grain.randn(7, 5), grain.randn(7, 5), grain.randn(5), grain.rand(5) + 1
            assert.close(
               block(skip, x, mean, variance),
               step(skip:to(device), x:to(device), mean:to(device), variance:to(device)),
               1e-5
            )
         end
         assert.matches(" + add + relu", tostring(step), 1, true)
      end)
   end
end)

describe("TF32", function()
   -- 1 + 2^-12 is 1 in TF32. A GPU is free not to use tensor cores, but the emulation always does.
   local function error_of(op, left, right)
      local y = op((grain.ones(left) + 2 ^ -12):to(device), grain.ones(right):to(device))
      return (y - (64 + 2 ^ -6)):abs():max():item()
   end

   for op, shapes in entries({
      matmul = { { 32, 64 }, { 64, 32 } },
      conv = { { 2, 64, 4, 4 }, { 8, 64, 1, 1 } },
   }) do
      it("is used by " .. op .. " only on request", function()
         finally(function()
            grain.cuda.set_tf32(false)
         end)
         assert.equal(0, error_of(grain[op], unpack(shapes)))
         assert.is_false(grain.cuda.set_tf32(true))
         local loose = error_of(grain[op], unpack(shapes))
         assert.is_true(loose == 2 ^ -6 or (loose == 0 and not os.getenv("GRAIN_EMULATION")))
         assert.is_true(grain.cuda.set_tf32(false))
         assert.equal(0, error_of(grain[op], unpack(shapes)))
      end)
   end

   it("takes only a boolean", function()
      assert.raises("set_tf32", grain.cuda.set_tf32, "yes")
   end)
end)

describe("a CUDA norm", function()
   -- Narrower and wider than a warp and a block, and tall enough for several pieces.
   for _, shape in ipairs({ { 3, 5 }, { 2100, 1 }, { 700, 6 }, { 150, 33 }, { 5, 130 }, { 4, 1100 } }) do
      local rows, width = unpack(shape)
      it(("matches the CPU on %dx%d"):format(rows, width), function()
         local x, weight, bias = grain.randn(shape) * 2 + 3, grain.randn(width), grain.randn(width)
         local mean, variance = grain.randn(width), grain.rand(width) + 1
         compare(function(a, w, b)
            return grain.batch_norm(a, nil, nil, w, b, true)
         end, { x, weight, bias })
         assert.close(
            grain.batch_norm(x, mean, variance, weight),
            grain.batch_norm(x:to(device), mean:to(device), variance:to(device), weight:to(device)),
            1e-5
         )
         if width > 1 then
            compare(function(a, w, b)
               return grain.layer_norm(a, { width }, w, b)
            end, { x, weight, bias })
            compare(function(a)
               return grain.rms_norm(a, { width })
            end, { x })
         end
      end)
   end

   it("loses no accuracy to a large mean", function()
      local x = grain.randn(40, 50) + 1000
      local wide, there = x:to("float64"), x:to(device)
      assert.close(grain.layer_norm(wide, { 50 }), grain.layer_norm(there, { 50 }), 1e-4)
      assert.close(
         grain.batch_norm(wide, nil, nil, nil, nil, true),
         grain.batch_norm(there, nil, nil, nil, nil, true),
         1e-4
      )
   end)
end)
