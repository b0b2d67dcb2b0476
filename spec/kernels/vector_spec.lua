-- The vector forms of float32 ops, against float64, which decomposes or takes scalar formulas.

local grain = require "grain"
local kernels = require "spec.support.kernels"
local layouts = require "spec.support.layouts"
local random, wide = math.random, require("ffi").typeof("uint64_t")

local INF, NAN = math.huge, 0 / 0

--- Compares each element of the result, with a graph and without, and of the first argument's gradient.
local function agree(op, x, ...)
   local rest, count = { ... }, select("#", ...)
   local function apply(input)
      return op(input, unpack(rest, 1, count))
   end
   local expected, found = kernels.in_both_widths(apply, { x })
   assert.close(expected, found, 1e-5)
   assert.close({ expected[1], expected[1] }, { apply(x), apply(x:to("float64")) }, 1e-5)
end

--- The four words of Philox4x32-10, as its paper has it.
local function philox(seed, draw, block)
   local function low(x)
      return bit.band(x, wide(0xffffffff))
   end
   local words, keys =
      { wide(block), wide(0), wide(draw), wide(0) }, { seed % 2 ^ 32, math.floor(seed / 2 ^ 32) }
   for round = 0, 9 do
      local left, right = wide(0xD2511F53) * words[1], wide(0xCD9E8D57) * words[3]
      words = {
         low(bit.bxor(bit.rshift(right, 32), words[2], wide(0x9E3779B9) * round + keys[1])),
         low(right),
         low(bit.bxor(bit.rshift(left, 32), words[4], wide(0xBB67AE85) * round + keys[2])),
         low(left),
      }
   end
   return words
end

describe("#kernels the vector form of", function()
   kernels.seeded(7)

   it("softmax serves any axis and order, with masked lines, infinities and NaNs", function()
      for _ = 1, 80 do
         local shape, count = layouts.shape(random(1, 3), 6000)
         local masked, special = random(3) == 1, random(4) == 1
         local x = layouts.tensor(shape, function()
            if special and random(count) == 1 then
               return layouts.pick({ INF, NAN })
            end
            return masked and random(3) > 1 and -INF or 8 * random()
         end)
         agree(grain.softmax, x, random(#shape))
         agree(grain.log_softmax, x, random(#shape))
      end
   end)

   it("norm and var serve rows of any length", function()
      for _ = 1, 40 do
         local x, axis = grain.randn((layouts.shape(2, 9000))), layouts.pick({ 1, 2, { 1, 2 } })
         agree(grain.norm, x, axis)
         agree(grain.var, x, axis, { correction = 0 })
      end
   end)

   it("arithmetic takes one value for each row, on either side", function()
      for _, op in ipairs({ grain.add, grain.sub, grain.mul, grain.div }) do
         for _, width in ipairs({ 31, 64, 77, 1030 }) do
            local x, column = grain.rand(3, 5, width) + 1, grain.rand(5, 1) + 1
            assert.close(op(x:to("float64"), column), op(x, column))
            assert.close(op(column, x:to("float64")), op(column, x))
         end
      end
   end)

   it("bfloat16 arithmetic rounds as float32's does when it is converted", function()
      for _, op in ipairs({ grain.add, grain.sub, grain.mul, grain.div }) do
         for _, count in ipairs({ 0, 9, 28, 40001 }) do
            grain.set_threads(random(1, 3))
            local a = grain.cat({ grain.tensor({ INF, NAN, 3e38, 0 }), grain.randn(count) }):to("bfloat16")
            local b = grain.cat({ grain.tensor({ INF, 1, 3e38, 0 }), grain.randn(count) }):to("bfloat16")
            assert.close(op(a:to("float32"), b):to("bfloat16"), op(a, b), 0)
         end
      end
   end)

   it("group norm serves channels first and last, to the second derivative", function()
      for case = 1, 40 do
         local groups = layouts.pick({ 1, 2, 5, 23 })
         local channels = groups * (case == 1 and 1030 or layouts.pick({ 1, 2, 3, 8, 17, 70 }))
         local x = (grain.randn(random(3), random(2, 9), random(2, 7), channels) + 3):movedim(-1, 2)
         x = layouts.pick({
            x,
            x:contiguous(),
            x:transpose(3, 4),
            x:tile({ 1, 1, 1, channels < 50 and 9 or 1 }),
         })
         local weight, bias = grain.randn(channels), grain.randn(channels)
         local function norm(image, w, b)
            return image:group_norm(groups, w and w:to(image.dtype), b and b:to(image.dtype))
         end
         agree(norm, x)
         agree(norm, x, weight, bias)
         agree(function(both)
            return norm(x:to(both.dtype), both[1], both[2])
         end, grain.stack({ weight, bias }))
         agree(function(image)
            image = image.requires_grad and image or grain.parameter(image)
            local y = norm(image, weight, bias)
            return grain.grad(y, { image }, { grad_outputs = y:sin(), create_graph = true }) / 16
         end, x)
      end
   end)

   it("interpolate serves any channels and sizes", function()
      for _ = 1, 40 do
         local x = grain.randn(random(2), layouts.pick({ 1, 3, 8, 21, 40 }), random(12), random(12))
         local options = { mode = layouts.pick({ "bilinear", "bicubic" }), align_corners = random(2) == 1 }
         agree(grain.interpolate, x, { random(20), random(20) }, options)
      end
   end)

   it("binary cross entropy keeps its small values, and its infinite ones", function()
      local logits = grain.tensor({ -INF, -80, -20, -1, 0, 1e-3, 20, 80, INF, NAN })
      for _, target in ipairs({ 0, 0.25, 1 }) do
         local function loss(x)
            return grain.binary_cross_entropy_with_logits(
               x,
               grain.full_like(x, target),
               { reduction = "none" }
            )
         end
         agree(loss, logits)
         local finite = logits[{ { 2, 8 } }]
         assert.close(grain.ones(7), loss(finite) / loss(finite:to("float64")), 1e-5)
      end
   end)

   it("clamp and the rarer functions keep NaNs and infinities", function()
      local x = grain.cat({ grain.tensor({ -INF, INF, NAN, 0, 1, -1, 1e30, 1024 }), grain.randn(37) })
      for _, name in ipairs({ "log2", "log10", "tan", "asin", "acos", "atan" }) do
         assert.close(grain[name](x:to("float64")), grain[name](x), 1e-6)
      end
      assert.close(
         grain.arange(-100, 100),
         (2 ^ grain.arange(-100, 100):to("float64")):to("float32"):log2(),
         0
      )
      local low, high = x:view(-1, 1), x:view(-1, 1, 1)
      assert.close(x:to("float64"):clamp(low, high), x:clamp(low, high), 0)
   end)

   it("Philox serves any seed, draw and block, and so does Box and Muller's transform", function()
      local seed, count = 2 ^ 45 + 2 ^ 31 + 12345, 5003
      local function uniform(draw, i)
         return tonumber(bit.rshift(philox(seed, draw, math.floor(i / 4))[i % 4 + 1], 8)) / 2 ^ 24
      end
      local uniforms, normals = {}, {}
      for i = 0, count - 1 do
         local radius = math.sqrt(-2 * math.log(1 - uniform(1, i - i % 2)))
         local angle = 2 * math.pi * uniform(1, i - i % 2 + 1)
         uniforms[i + 1] = uniform(0, i)
         normals[i + 1] = radius * (i % 2 == 0 and math.cos or math.sin)(angle)
      end
      grain.set_threads(2)
      grain.seed(seed)
      assert.close(uniforms, grain.rand(count), 0)
      assert.close(normals, grain.randn(count), 1e-5)
   end)

   it("Philox gives two words to each float64 and each integer", function()
      local count, doubles, integers = 2051, {}, {}
      for i = 0, count - 1 do
         local first = i % 2 * 2 + 1
         local words = philox(9, 0, math.floor(i / 2))
         doubles[i + 1] = tonumber(bit.rshift(words[first] * 2 ^ 32 + words[first + 1], 11)) / 2 ^ 53
         integers[i + 1] = tonumber(philox(9, 1, math.floor(i / 2))[first]) - 5
      end
      grain.seed(9)
      assert.close(doubles, grain.rand({ count }, { dtype = "float64" }), 0)
      assert.close(integers, grain.randint(-5, 2 ^ 32 - 5, { count }), 0)
   end)

   it("an optimizer drops a term whose setting is zero, even one that is not finite", function()
      for _, dtype in ipairs({ "float32", "float64" }) do
         for _, name in ipairs({ "SGD", "Adam", "Adamax", "Adagrad", "Adadelta", "RMSprop" }) do
            local mask = grain.parameter(grain.full({ 19 }, -INF, { dtype = dtype }))
            mask.grad = mask:zeros_like()
            grain.optim[name]({ mask }, { lr = 0.1 }):step()
            assert.is_true(mask:eq(-INF):all():item(), name)
         end
      end
   end)

   it("conversion gives what one element at a time does", function()
      local steps = grain.arange(-3000, 3000):to("float32")
      local edges = grain.tensor({ NAN, INF, -INF, 65519, 65520, 2 ^ 31, -2 ^ 31, 1e19, 1e-40 })
      for _, x in ipairs({ steps * 2 ^ -25, steps * 1.37 + 0.5, grain.cat({ edges, steps * 22 }) }) do
         for _, dtype in ipairs({ "float16", "bfloat16", "int64", "int32", "uint8" }) do
            local narrow, scalar = x:to(dtype), x:to("float64"):to(dtype)
            assert.close(scalar:to("float64"), narrow:to("float64"), 0)
            assert.close(scalar:to("float64"):to("float32"), narrow:to("float32"), 0)
         end
      end
   end)
end)
