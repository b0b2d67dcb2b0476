-- Norms and normalisations of huge, tiny and offset values. Each is homogeneous, so the expected
-- result and gradient are those of ordinary float64 values, times a power of the exact scale.

local grain = require "grain"
local kernels = require "spec.support.kernels"

local TOLERANCE = { float64 = 1e-12, float32 = 2e-5, bfloat16 = 2 ^ -7, float16 = 2 ^ -10 }
local SCALES = {
   float64 = { 2 ^ -1000, 2 ^ -520, 2 ^ 520, 2 ^ 1000 },
   float32 = { 2 ^ -120, 2 ^ -70, 2 ^ 70, 2 ^ 120 },
   bfloat16 = { 2 ^ -110, 2 ^ 110 },
   float16 = { 2 ^ -7, 2 ^ 9 },
}

local function wide(x)
   return x:detach():to("float64")
end

--- Relative to the largest expected value.
local function assert_near(label, expected, found, tolerance)
   local off = (wide(found) - expected):abs():max():item() / expected:abs():max():item()
   assert(off <= tolerance, ("%s is off by %g"):format(label, off))
end

--- Multiples of 1/8 from -4 to 4, which every dtype holds.
local function coarse(...)
   return grain.randint(-32, 33, { ... }):to("float64") / 8
end

local function batch_norm(x)
   return grain.batch_norm(x, nil, nil, nil, nil, true, 0.1, 0)
end

local function channels_last(fn)
   return function(x)
      return fn(x:permute(1, 3, 2):contiguous():permute(1, 3, 2))
   end
end

local function group_norm(x)
   return grain.group_norm(x, 2, nil, nil, 0)
end

local function method(name, ...)
   local arguments = { ... }
   return function(x)
      return x[name](x, unpack(arguments))
   end
end

--- A name, the degree of homogeneity, the function, and whether an offset leaves it alone.
local FUNCTIONS = {
   { "norm", 1, method("norm") },
   { "norm along the first axis", 1, method("norm", 1) },
   { "norm along two axes apart", 1, method("norm", { 1, 3 }) },
   { "norm of order 3", 1, method("norm", 3, { p = 3 }) },
   { "norm of order 20", 1, method("norm", 2, { p = 20 }) },
   { "norm of order -4", 1, method("norm", 1, { p = -4 }) },
   { "std", 1, method("std", 3), true },
   { "std along a middle axis", 1, method("std", 2), true },
   { "normalize", 0, method("normalize", 2, 3, { eps = 0 }) },
   { "normalize of order 5", 0, method("normalize", 5, 3, { eps = 0 }) },
   {
      "layer_norm",
      0,
      function(x)
         return grain.layer_norm(x, { 19 }, nil, nil, 0)
      end,
      true,
   },
   {
      "rms_norm",
      0,
      function(x)
         return grain.rms_norm(x, { 19 }, nil, 0)
      end,
   },
   { "batch_norm", 0, batch_norm, true },
   { "group_norm", 0, group_norm, true },
   { "group_norm with channels last", 0, channels_last(group_norm), true },
   {
      "instance_norm",
      0,
      function(x)
         return grain.instance_norm(x, { eps = 0 })
      end,
      true,
   },
}

describe("#kernels at the edge of a dtype's range,", function()
   kernels.seeded(5)

   for _, case in ipairs(FUNCTIONS) do
      local name, degree, fn, ignores_offsets = unpack(case)
      it(name .. " and its gradient are right", function()
         local x = coarse(5, 6, 19)
         local seeds = { coarse(unpack(fn(x).shape)) + 5 * degree }
         local y, grad = unpack(kernels.differentiate(fn, { x }, "float64", seeds))
         local function check(dtype, scale, offset)
            local label, input = ("%s, times %g, plus %g"):format(dtype, scale, offset), (x + offset) * scale
            local found = kernels.differentiate(fn, { input }, dtype, seeds)
            assert_near(label, wide(y) * scale ^ degree, found[1], TOLERANCE[dtype])
            assert_near(
               label .. ", unrecorded",
               wide(y) * scale ^ degree,
               fn(input:to(dtype)),
               TOLERANCE[dtype]
            )
            assert_near(label .. ", the gradient", grad * scale ^ (degree - 1), found[2], TOLERANCE[dtype])
         end
         for dtype, scales in pairs(SCALES) do
            for _, scale in ipairs(scales) do
               check(dtype, scale, 0)
            end
         end
         if ignores_offsets then
            check("float32", 1, 2 ^ 20)
            check("float32", 2 ^ 106, 2 ^ 20)
            check("float64", 1, 2 ^ 49)
         end
      end)
   end

   it("a variance is right, though its sum is not in range", function()
      local x = grain.tensor({ 1.5e19, -1.5e19 }):repeat_interleave(50)
      for _, recorded in ipairs({ false, true }) do
         x.requires_grad = recorded
         assert.near(1, x:var({ correction = 0 }):item() / 2.25e38, 1e-6)
      end
      local tiny = grain.tensor({ 1e-30, 3e-30 }, { requires_grad = true })
      assert.close({ -2, 2 }, grain.grad(tiny:var(), { tiny }) * 1e30, 1e-6)
   end)

   it("denormals have norms, and the largest numbers have directions", function()
      local x = grain.tensor({ 3 * 2 ^ -149, 3 * 2 ^ -149 }, { requires_grad = true })
      assert.equal(4 * 2 ^ -149, x:norm():item())
      assert.close({ math.sqrt(0.5), math.sqrt(0.5) }, grain.grad(x:norm(), { x }), 1e-6)
      local huge = grain.tensor({ { 3e38, -3e38, 3e38, -3e38 } })
      assert.close({ { 0.5, -0.5, 0.5, -0.5 } }, huge:normalize(), 1e-6)
      assert.close({ { 1, -1, 1, -1 } }, grain.layer_norm(huge, { 4 }), 1e-6)
      assert.close(
         { { 0, 0 } },
         grain.layer_norm(grain.full({ 1, 2 }, 1e300, { dtype = "float64" }), { 2 }),
         0
      )
      assert.near(1, grain.local_response_norm(huge:view(1, 4, 1), 1, 1, 0.5):max():item(), 1e-6)
   end)

   it("a norm's weight and bias get their gradients, beside ordinary rows and channels", function()
      local x, weight, bias = grain.randn(40, 6, 6), grain.randn(6), grain.randn(6)
      x[{ 3, 2 }]:mul_(1e30)
      kernels.agree("layer", function(...)
         return grain.layer_norm((...), { 6 }, select(2, ...))
      end, x, weight, bias)
      kernels.agree("batch", function(input, w, b)
         return grain.batch_norm(input, nil, nil, w, b, true)
      end, x, weight, bias)
      kernels.agree("group", function(input, w, b)
         return grain.group_norm(input, 3, w, b)
      end, x, weight, bias)
   end)

   it("a cosine stays from -1 to 1", function()
      for _, dtype in ipairs({ "float32", "float64" }) do
         local x = grain.randn(1000, 7):to(dtype)
         assert.equal(1, grain.cosine_similarity(x, x):max():item())
         assert.equal(-1, grain.cosine_similarity(x, -x):min():item())
      end
   end)

   it("gradients are clipped to the limit", function()
      for _, case in ipairs({
         { "float32", 1e20, 1 },
         { "float32", 8e37, 1e-9 },
         { "float32", 1e-30, 1e-30 },
         { "float64", 1e300, 1 },
         { "float64", 1e-300, 1e-300 },
      }) do
         local dtype, size, limit = unpack(case)
         for _, order in ipairs({ 1, 2, 20 }) do
            local a, b =
               grain.parameter(grain.zeros(1, { dtype = dtype })),
               grain.parameter(grain.zeros(1, { dtype = dtype }))
            a.grad, b.grad = grain.full_like(a, 3 * size), grain.full_like(b, 4 * size)
            local length = (3 ^ order + 4 ^ order) ^ (1 / order)
            local norm = grain.optim.clip_grad_norm({ a, b }, limit, { norm_type = order })
            assert.close({ 3 / length, 4 / length }, { a.grad:item() / limit, b.grad:item() / limit }, 1e-6)
            assert(size == 8e37 or math.abs(norm:item() / size - length) < 1e-5)
         end
      end
   end)

   it("the inverse functions' gradients are right", function()
      local x = grain.tensor({ 1e30 }, { requires_grad = true })
      assert.near(1, grain.grad(x:asinh(), { x }):item() * 1e30, 1e-6)
      assert.near(1, grain.grad(x:acosh(), { x }):item() * 1e30, 1e-6)
      assert.near(0.5, grain.grad(grain.atan2(x, 1e30), { x }):item() * 1e30, 1e-6)
   end)
end)

describe("#kernels near certainty,", function()
   local function assert_relative(expected, found, dtype)
      assert.near(1, found:item() / expected, TOLERANCE[dtype])
   end

   for dtype, gap in pairs({ float64 = 300, float32 = 40, bfloat16 = 40, float16 = 8 }) do
      -- 18 other classes each have the odds e^-gap.
      local odds = 18 * math.exp(-gap)
      local loss, doubt = odds < 1e-9 and odds or math.log(1 + odds), odds / (1 + odds)
      local function logits()
         local x = grain.full({ 2, 19 }, -gap, { dtype = dtype })
         x[{ {}, 18 }] = 0
         x.requires_grad = true
         return x
      end

      it("log-probabilities and their gradients keep their digits in " .. dtype, function()
         local labels = grain.tensor({ 17, 17 })
         for _, fn in ipairs({
            function(x)
               return -x:log_softmax(2)[{ 1, 18 }]
            end,
            function(x)
               return -x:t():contiguous():log_softmax(1)[{ 18, 1 }]
            end,
            function(x)
               return grain.cross_entropy(x, labels, { reduction = "none" })[1]
            end,
            function(x)
               return grain.cross_entropy(x, labels, grain.ones(19), { reduction = "none" })[1]
            end,
         }) do
            for _, create_graph in ipairs({ false, true }) do
               local x = logits()
               assert_relative(loss, fn(x), dtype)
               assert_relative(
                  -doubt,
                  grain.grad(fn(x), { x }, { create_graph = create_graph })[{ 1, 18 }],
                  dtype
               )
            end
         end
         assert_relative(loss, logits():logsumexp(2)[1], dtype)
      end)
   end

   it("CTC adds up unlikely paths", function()
      -- The paths are (label, label) with probability 1, and two with one blank of probability e^-50.
      local log_probs = grain.tensor({ { -50, 0 }, { -50, 0 } })
      local one = grain.tensor({ 1 })
      assert_relative(-2 * math.exp(-50), grain.ctc_loss(log_probs, one, one * 2, one), "float32")
   end)

   it("binary cross entropy has no floor above a probability of 0", function()
      local p = grain.tensor({ 1e-60, 1e-60 }, { dtype = "float64", requires_grad = true })
      local losses = grain.binary_cross_entropy(p, grain.tensor({ 1, 0 }), { reduction = "none" })
      local grad = grain.grad(losses:sum(), { p })
      assert_relative(60 * math.log(10), losses[1], "float64")
      assert_relative(-1e60, grad[1], "float64")
      assert_relative(1, grad[2], "float64")
   end)
end)

describe("a half-precision chain's running statistics", function()
   for _, dtype in ipairs({ "float16", "bfloat16" }) do
      it("are float32 beside " .. dtype, function()
         local norm, x = grain.chain.BatchNorm(1):to(dtype), grain.tensor({ { -1024 }, { 1024 } }):to(dtype)
         norm(x)
         assert.same({ dtype, "float32" }, { norm.weight.dtype, norm.running_var.dtype })
         assert.close({ 0.9 + 0.1 * 2 ^ 21 }, norm.running_var, 1e-6)
         assert.close({ { -math.sqrt(5) }, { math.sqrt(5) } }, norm:eval()(x), 2 ^ -7)
      end)

      it("load from a file that holds them as " .. dtype, function()
         local name, norm = os.tmpname(), grain.chain.BatchNorm(1):to(dtype)
         local path = name .. ".safetensors"
         local half = grain.full({ 1 }, 3, { dtype = dtype })
         grain.save({ weight = half, bias = half, running_mean = half, running_var = half }, path)
         norm:load(path)
         os.remove(path)
         os.remove(name)
         assert.same({ "float32", 3 }, { norm.running_var.dtype, norm.running_var:item() })
      end)
   end
end)
