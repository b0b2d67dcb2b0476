-- The kernels of quantised matrices, against docs/formats.md and against their decompositions.

local grain = require "grain"
local kernels = require "spec.support.kernels"
local system = require "spec.support.system"

local FORMATS = { int8 = 8, int4 = 4 }

--- The matrix that codes and scales stand for, read as docs/formats.md says.
local function by_the_format(codes, scales, shape)
   local bits, rows = codes:size(3), {}
   codes, scales = codes:totable(), scales:totable()
   for o = 0, shape[1] - 1 do
      local group, lane, row = math.floor(o / 16) + 1, o % 16 + 1, {}
      for i = 0, shape[2] - 1 do
         local block, step = math.floor(i / 32) + 1, math.floor(i % 32 / 4)
         local byte = codes[group][block][step % bits + 1][lane][i % 4 + 1]
         local code = bits == 8 and byte or step < 4 and byte % 16 or math.floor(byte / 16)
         row[i + 1] = (code - 2 ^ (bits - 1)) * scales[group][block][lane]
      end
      rows[o + 1] = row
   end
   return grain.tensor(rows)
end

--- Any bytes are valid codes, in the padding too.
local function random_matrix(shape, bits)
   local groups, blocks = math.ceil(shape[1] / 16), math.ceil(shape[2] / 32)
   local codes = (grain.rand(groups, blocks, bits, 16, 4) * 256):floor():to("uint8")
   return codes, (grain.randn(groups, blocks, 16) / 2 ^ bits):to("bfloat16")
end

--- Rows that rounding to int8 leaves as they are: each block has its own power of two, and reaches 127.
local function exact_rows(rows, inputs)
   local blocks = math.ceil(inputs / 32)
   local wholes = (grain.rand(rows, blocks, 32) * 255):floor() - 127
   wholes[{ {}, {}, 1 }] = 127
   return (wholes * 2 ^ (grain.rand(rows, blocks, 1) * -8):floor()):flatten(2):narrow(2, 1, inputs)
end

local function restored(codes, scales, shape)
   return grain.quantized_embedding(grain.arange(shape[1]), codes, scales, shape)
end

describe("#kernels quantized_linear", function()
   kernels.seeded(18)

   it("agrees with its decomposition on ragged shapes, and so do its gradients", function()
      local sizes =
         { { 1, 1, 1 }, { 1, 200, 700 }, { 2, 17, 33 }, { 3, 48, 31 }, { 4, 33, 64 }, { 5, 15, 97 } }
      table.move({ { 6, 290, 130 }, { 7, 9, 5 }, { 23, 81, 70 }, { 103, 131, 45 } }, 1, 4, #sizes + 1, sizes)
      for format, bits in pairs(FORMATS) do
         for i, size in ipairs(sizes) do
            local shape = { size[2], size[3] }
            local codes, scales = random_matrix(shape, bits)
            kernels.agree(format .. " " .. table.concat(size, "x"), function(x, bias)
               return grain.quantized_linear(x, codes, scales, shape, bias)
            end, exact_rows(size[1], size[3]), i % 2 == 0 and grain.randn(size[2]) or nil)
         end
      end
   end)

   it("has the gradient g W for a matrix that it dequantises in slabs", function()
      local shape = { 600, 4100 }
      local codes, scales = grain.quantize_weight(grain.randn(shape), "int4")
      local x, g = grain.randn(2, 1, 4100, { requires_grad = true }), grain.randn(2, 1, 600)
      local found = grain.grad(grain.quantized_linear(x, codes, scales, shape), x, { grad_outputs = g })
      assert.close(g:matmul(restored(codes, scales, shape)), found, 1e-4)
   end)

   it("rounds each block of a row to 255 levels, and then is exact", function()
      for _, bits in pairs(FORMATS) do
         local shape, x = { 19, 64 }, grain.randn(9, 2, 32) * grain.tensor({ { 1 }, { 100 } })
         local codes, scales = random_matrix(shape, bits)
         local step = x:to("float64"):abs():max(3, true) / 127
         local expected = ((x / step):round() * step)
            :flatten(2)
            :matmul(by_the_format(codes, scales, shape):t())
         local off = grain.quantized_linear(x:flatten(2), codes, scales, shape) - expected
         assert.is_true(off:abs():max():item() < 1e-5 * expected:abs():max():item())
      end
   end)

   it("does not saturate on the largest codes and activations", function()
      for _, bits in pairs(FORMATS) do
         for byte, weight in pairs({ [0] = -2 ^ (bits - 1), [255] = 2 ^ (bits - 1) - 1 }) do
            local codes = grain.full({ 1, 1, bits, 16, 4 }, byte, { dtype = "uint8" })
            local x = grain.tensor({ { 127 }, { -127 } }):expand(2, 32)
            local y = grain.quantized_linear(x, codes, grain.ones(1, 1, 16), { 1, 32 })
            assert.close({ { 32 * 127 * weight }, { -32 * 127 * weight } }, y, 0)
         end
      end
   end)

   it("gives a row the same bits whatever the other rows and the threads", function()
      for _, bits in pairs(FORMATS) do
         local shape, x = { 150, 700 }, grain.randn(101, 700)
         local codes, scales = random_matrix(shape, bits)
         grain.set_threads(1)
         local expected = grain.quantized_linear(x, codes, scales, shape)
         for threads, rows in ipairs({ 3, 1, 101, 5, 50 }) do
            grain.set_threads(threads)
            local found = grain.quantized_linear(x:narrow(1, 1, rows), codes, scales, shape)
            assert.close(expected:narrow(1, 1, rows), found, 0)
         end
      end
   end)

   it("gives the same bits with VNNI and without", function()
      local script = system.lua([[
         grain.seed(1)
         local w, x = grain.randn(37, 70), grain.randn(21, 70)
         for _, format in ipairs({ "int8", "int4" }) do
            local codes, scales = grain.quantize_weight(w, format)
            for rows = 1, 7 do
               local y = grain.quantized_linear(x:narrow(1, 1, rows), codes, scales, w.shape)
               print(("%a"):format(y:to("float64"):sum():item()))
            end
         end]])
      local with = system.run("env GRAIN_VNNI=1 " .. script)
      assert.equal(14, select(2, with:gsub("0x", "")))
      assert.equal(with, (system.run("env GRAIN_VNNI=0 " .. script)))
   end)

   it("spreads a NaN or an infinity over its own row alone, and takes zeros and empty batches", function()
      local shape, x = { 5, 40 }, grain.zeros(4, 40)
      local codes, scales = random_matrix(shape, 8)
      x[{ 1, 7 }], x[{ 2, 39 }], x[{ 4, 1 }] = 0 / 0, math.huge, 1e-42
      local y = grain.quantized_linear(x, codes, scales, shape)
      assert.same({ 5, 5, 0, 0 }, y:isnan():sum(2):totable())
      assert.close(grain.zeros(2, 5), y:narrow(1, 3, 2), 1e-30)
      assert.same({ 2, 0, 5 }, grain.quantized_linear(grain.zeros(2, 0, 40), codes, scales, shape).shape)
   end)

   it("takes a residual sum into its kernel under compile, with the same bits", function()
      local shape, x, residual = { 21, 40 }, grain.randn(8, 40), grain.randn(8, 21)
      local codes, scales = random_matrix(shape, 4)
      local function f(a, b)
         return b + grain.quantized_linear(a, codes, scales, shape)
      end
      local compiled = grain.compile(f)
      compiled(x * 2, residual)
      assert.close(f(x, residual), compiled(x, residual), 0)
      assert.matches("quantized_linear + add", tostring(compiled), 1, true)
   end)

   it("names what does not fit", function()
      local codes, scales = random_matrix({ 5, 40 }, 8)
      local x, linear = grain.zeros(2, 40), grain.quantized_linear
      assert.raises(
         "has 39 features (shape 2x39) but the weight expects 40",
         linear,
         grain.zeros(2, 39),
         codes,
         scales,
         { 5, 40 }
      )
      assert.raises("are not those of a 17x40 matrix", linear, x, codes, scales, { 17, 40 })
      assert.raises("are not those of a 5x40 matrix", linear, x, codes, scales[1], { 5, 40 })
      assert.raises("must be the matrix's outputs and inputs", linear, x, codes, scales, { 5, 0 })
      assert.raises("the codes must be uint8, not int8", linear, x, codes:to("int8"), scales, { 5, 40 })
      assert.raises("the bias has shape 4", linear, x, codes, scales, { 5, 40 }, grain.zeros(4))
   end)
end)

describe("#kernels quantized_embedding", function()
   kernels.seeded(19)

   it("reads the format, and so does the decomposition", function()
      for _, bits in pairs(FORMATS) do
         local shape, ids = { 35, 70 }, grain.tensor({ { 34, 0 }, { 17, 17 } })
         local codes, scales = random_matrix(shape, bits)
         local matrix = by_the_format(codes, scales, shape)
         assert.close(ids:embedding(matrix), grain.quantized_embedding(ids, codes, scales, shape), 0)
         local identity = grain.eye(70, { dtype = "float64" })
         assert.close(matrix:t(), grain.quantized_linear(identity, codes, scales, shape), 0)
         assert.raises(
            "35 at position 1 is outside 0..34",
            grain.quantized_embedding,
            grain.tensor({ 35 }),
            codes,
            scales,
            shape
         )
      end
   end)
end)

describe("#kernels quantize_weight", function()
   kernels.seeded(20)

   it("gives each weight its nearest level, on any strides and threads", function()
      for format, bits in pairs(FORMATS) do
         local w = grain.randn(96, 210):t()
         grain.set_threads(1)
         local codes, scales = grain.quantize_weight(w, format)
         local steps = scales:to("float64"):transpose(2, 3):reshape(-1, 3, 1):narrow(1, 1, 210)
         local levels = (w:reshape(210, 3, 32) / steps):clamp(-2 ^ (bits - 1), 2 ^ (bits - 1) - 1)
         local off = by_the_format(codes, scales, w.shape):view(210, 3, 32) / steps - levels
         assert.is_true(off:abs():max():item() <= 0.5001)
         grain.set_threads(3)
         assert.is_true(grain.equal(codes, (grain.quantize_weight(w:contiguous(), format))))
      end
   end)

   it("errs less than plain rounding with 4 bits, where large weights count most", function()
      local w = grain.randn(500, 32)
      for format, most in pairs({ int4 = 0.9 }) do
         local zero = 2 ^ (FORMATS[format] - 1)
         local step = w:gather(2, w:abs():argmax(2, true)) / -zero
         local plain = (w / step):round():clamp(-zero, zero - 1) * step
         local codes, scales = grain.quantize_weight(w, format)
         local ratio = ((restored(codes, scales, w.shape) - w) * w):square():sum()
            / ((plain - w) * w):square():sum()
         assert.is_true(ratio:item() < most, format .. " " .. ratio:item())
      end
   end)

   it("keeps zeros, and weights of any size", function()
      local sizes = grain.tensor({ { 0 }, { 1e-30 }, { 1 }, { 1e30 } })
      local w = grain.randn(4, 33) * sizes
      for format, bits in pairs(FORMATS) do
         local codes, scales = grain.quantize_weight(w, format)
         local off = (restored(codes, scales, w.shape) - w):abs()
         assert.is_true(off:le(w:abs():max(2, true) * 2 ^ (2 - bits)):all():item())
      end
   end)

   it("refuses what it cannot round", function()
      assert.raises("holds NaN", grain.quantize_weight, grain.tensor({ { 1, 0 / 0 } }), "int8")
      assert.raises("must be outputs x inputs, not 3", grain.quantize_weight, grain.ones(3), "int8")
      assert.raises("unknown format", grain.quantize_weight, grain.ones(3, 3), "int2")
   end)
end)
