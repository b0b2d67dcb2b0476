-- What the op table cannot see of elementwise ops: extreme magnitudes, edges and errors.

local grain = require "grain"
local tensor = grain.tensor

local INF, NAN = math.huge, 0 / 0

--- The values, the slopes and the curvatures of `fn`; and the slopes by the one-pass kernel.
local function derivatives(fn, values, dtype)
   local x = tensor(values, { dtype = dtype, requires_grad = true })
   local y = fn(x)
   local slope = grain.grad(y:sum(), { x }, { create_graph = true })
   local curvature = slope.requires_grad and grain.grad(slope:sum(), { x }, { allow_unused = true })
   return y, slope, curvature or x:zeros_like(), grain.grad(fn(x):sum(), { x })
end

local function gelu_tanh(x)
   return x:gelu("tanh")
end

describe("#kernels elementwise ops", function()
   for _, dtype in ipairs({ "float32", "float64" }) do
      it("reach their asymptotes at any magnitude in " .. dtype, function()
         local values = { -1e30, -1e4, -120, 120, 1e4, 1e30 }
         local ramp, step = { 0, 0, 0, 120, 1e4, 1e30 }, { 0, 0, 0, 1, 1, 1 }
         local function unbounded_softplus(x)
            return x:softplus(1, INF)
         end
         for fn, expected in pairs({
            [grain.gelu] = { ramp, step },
            [gelu_tanh] = { ramp, step },
            [grain.silu] = { ramp, step },
            [grain.softplus] = { ramp, step },
            [unbounded_softplus] = { ramp, step },
            [grain.elu] = { { -1, -1, -1, 120, 1e4, 1e30 }, step },
            [grain.log_sigmoid] = { { -1e30, -1e4, -120, 0, 0, 0 }, { 1, 1, 1, 0, 0, 0 } },
         }) do
            local flat = { 0, 0, 0, 0, 0, 0 }
            assert.close({ expected[1], expected[2], flat, expected[2] }, { derivatives(fn, values, dtype) })
         end
      end)

      it("keep small results accurate in " .. dtype, function()
         local tiny, twenty = tensor(1e-20, { dtype = dtype }), tensor(20, { dtype = dtype })
         assert.close({ 1, 1, -1 }, { tiny:expm1() * 1e20, tiny:log1p() * 1e20, (-tiny):elu() * 1e20 })
         assert.close({ 1, -1 }, { (-twenty):softplus() * math.exp(20), twenty:log_sigmoid() * math.exp(20) })
      end)

      it("pass on a NaN in " .. dtype, function()
         local x = tensor({ NAN }, { dtype = dtype })
         for name in
            ("gelu silu softplus log_sigmoid elu selu leaky_relu hardtanh erf log1p round"):gmatch("%S+")
         do
            assert.is_true(grain[name](x):isnan():item(), name)
         end
         assert.close({ NAN, NAN, NAN }, { gelu_tanh(x), x:clamp(0, 1), x:ones_like():clamp(x) })
      end)
   end

   it("agree with the C library over the whole range of float32", function()
      local magnitudes = (2 ^ grain.arange(-100, 127.9, 0.37, { dtype = "float64" })):to("float32")
      local x = grain.cat({ magnitudes, -magnitudes, tensor({ 0, 3.4e38, INF, -INF }) })
      for name in ("erf sin cos expm1 log1p log"):gmatch("%S+") do
         assert.close(grain[name](x:to("float64")):to("float32"), grain[name](x), 5e-7)
      end
      for _, power in ipairs({ -3, -0.25, 1.5, 5 }) do
         assert.close((x:to("float64") ^ power):to("float32"), x ^ power, 5e-7)
      end
   end)

   it("take PyTorch's side at a kink", function()
      local function slopes(fn, ...)
         local _, slope, _, fused = derivatives(fn, { ... })
         assert.close(slope, fused)
         return slope
      end
      assert.close({ 0.01 }, slopes(grain.leaky_relu, 0))
      assert.close({ 0 }, (select(3, derivatives(grain.elu, { 0 }))))
      assert.close({ 0, 0 }, slopes(grain.hardtanh, -1, 1))
      assert.close(
         { 0.5, 0.5 },
         slopes(function(x)
            return x:clamp(tensor(-1), tensor(1))
         end, -1, 1)
      )
      assert.close(
         { 0 },
         slopes(function(x)
            return x:atan2(0)
         end, 0)
      )
   end)

   it("keep large integers exact", function()
      local big = tensor({ 2 ^ 53 }, { dtype = "int64" }) + 1
      for _, y in ipairs({ big:clamp(0), big:round(), big:masked_fill(tensor({ false }), 0) }) do
         assert.same({ "int64", 1 }, { y.dtype, (y - 2 ^ 53):item() })
      end
      assert.equal(5, (big:add(big, { alpha = 2, beta = 3 }) % 8):item())
   end)

   it("interpolate exactly at both ends", function()
      assert.same({ 2 ^ 60, 1 }, tensor({ 2 ^ 60 }):lerp(1, tensor({ 0, 1 })):totable())
   end)

   it("add with scales in place, even from an overlapping view", function()
      local x = tensor({ { 1, 2 }, { 3, 4 } })
      assert.equal(x, x:add_(x:t(), { alpha = 10, beta = 2 }))
      assert.same({ { 12, 34 }, { 26, 48 } }, x:totable())
      assert.same({ { 10, 32 }, { 24, 46 } }, x:sub_(1, { alpha = 2 }):totable())
   end)

   it("refuse an integer remainder by 0, before they write anything", function()
      local x, divisors = grain.arange(5, 7), tensor({ 4, 0 }, { dtype = "uint8" })
      assert.raises("remainder: the divisor of an integer must be nonzero", grain.remainder, x, 0)
      assert.raises("must be nonzero, not 0 (at position 2)", grain.remainder_, x, divisors)
      assert.same({ 5, 6 }, x:totable())
      local compiled = grain.compile(grain.remainder)
      assert.same({ 0, 0 }, compiled(x, divisors + 1):totable())
      assert.raises("must be nonzero", compiled, x, divisors)
      assert.close({ NAN }, tensor({ 5 }) % 0)
   end)

   it("give a remainder by infinity a finite gradient", function()
      local b = grain.tensor({ INF, INF }, { requires_grad = true })
      grain.tensor({ -1, 1 }):remainder(b):sum():backward()
      assert.close({ 1, 0 }, b.grad) -- as in PyTorch
   end)

   it("take the gradient of a remainder from the quotient that it used", function()
      -- 2045 / 1.9990234375 is 1022.9995, which float16 rounds up.
      local b = tensor(2 - 2 ^ -10, { dtype = "float16", requires_grad = true })
      assert.equal(-1022, grain.grad(tensor(2045, { dtype = "float16" }) % b, { b }):item())
   end)

   it("pass a gradient to an infinity that is not clamped, and none from it to a slope", function()
      local x, slope =
         tensor({ -INF, INF }, { requires_grad = true }), tensor({ 2 }, { requires_grad = true })
      assert.close({ 0, 1 }, grain.grad(x:clamp(0):sum(), { x }))
      assert.close({ 1, 0 }, grain.grad(x:clamp({ max = tensor(0) }):sum(), { x }))
      assert.close({ -3 }, grain.grad(tensor({ INF, -3 }):prelu(slope):sum(), { slope }))
   end)

   it("stop an infinite gradient where they are flat, with or without create_graph", function()
      local function clamped_root(x)
         return x:clamp(0, 1):sqrt()
      end
      local function angle_of_one(x)
         return (x ^ 0):acos()
      end
      for _, fn in ipairs({ clamped_root, angle_of_one }) do
         local _, slope, _, fused = derivatives(fn, { -2 })
         assert.close({ 0, 0 }, { slope, fused })
      end
   end)

   it("refuse to store a number that an integer dtype cannot hold", function()
      local x, index = tensor({ 1, 2 }, { dtype = "uint8" }), grain.arange(1)
      for _, value in ipairs({ 256, -1 }) do
         local text, nearer = "uint8 cannot hold " .. value, value > 0 and "minimum" or "maximum"
         assert.raises(text, grain.fill_, x, value)
         assert.raises(text, grain.full, { 1 }, value, { dtype = "uint8" })
         assert.raises(text, grain.masked_fill, x, x:eq(1), value)
         assert.raises(text, grain.where, x:eq(1), value, x)
         assert.raises(text, grain.index_fill, x, 1, index, value)
         assert.raises(text, grain.pad, x, { 1, 1 }, "constant", value)
         assert.raises(text, grain.clamp, x, value, value)
         assert.raises(text, value > 0 and grain.maximum or grain.minimum, value, x)
         assert.same({ 1, 2 }, grain[nearer](x, value):totable())
      end
      assert.raises("int64 cannot hold nan", grain.fill_, index, NAN)
      assert.same({ 1, 2 }, x:clamp(-1, 256):totable())
      assert.same({ -128, 127 }, { x:to("int8"):fill_(-128):item(1), x:to("int8"):fill_(127.5):item(1) })
   end)

   it("name what is wrong with their arguments", function()
      local x, whole = grain.ones(2, 3), grain.arange(3)
      assert.raises("add: 'alpha' must be a number", grain.add, x, x, { alpha = x })
      assert.raises("add_: a float32 result cannot be stored", grain.add_, whole, whole, { alpha = 0.5 })
      assert.raises("clamp: give 'min', 'max' or both", grain.clamp, x)
      assert.raises("the mask must be bool, not float32", grain.masked_fill, x, x, 0)
      assert.raises("int64 cannot hold -inf", grain.masked_fill, whole, whole:eq(0), -INF)
      assert.raises("'min_val' (2) must not be above 'max_val' (1)", grain.hardtanh, x, 2)
      assert.raises("'beta' must be a finite number other than 0", grain.softplus, x, 0)
      assert.raises('did you mean "tanh"', grain.gelu, x, "tan")
      assert.raises("each of the 3 channels of shape 2x3", grain.prelu, x, grain.ones(2))
      assert.raises("cannot draw slopes from 0.5 to 0.25", grain.rrelu, x, 0.5, 0.25)
   end)
end)
