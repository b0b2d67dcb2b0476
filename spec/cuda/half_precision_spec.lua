-- The CUDA kernels that read and write halves, against the CPU in float64; and autocast's copies of weights.

local gpu = require "spec.support.gpu"
local grain = require "grain"

if not gpu.wanted then
   return
end

local CUDA = { device = "cuda" }

before_each(function()
   grain.seed(1)
end)

for _, dtype in ipairs({ "bfloat16", "float16" }) do
   local function random(...)
      return grain.randn(...):to(dtype)
   end

   local function check(fn, ...)
      for _, found in ipairs(gpu.against_float64(fn, { ... }, gpu.TOLERANCES[dtype])) do
         assert.equal(dtype, found.dtype)
      end
   end

   describe("in " .. dtype .. " on CUDA,", function()
      it("norms keep their accuracy, with rows or columns in one block or in many", function()
         for _, shape in ipairs({ { 5, 24 }, { 140, 13 }, { 1100, 8 }, { 3, 4107 } }) do
            local x, weight, bias = random(shape) + 5, random(shape[2]), random(shape[2])
            check(function(a, w, b)
               return grain.layer_norm(a, { shape[2] }, w, b), grain.rms_norm(a, { shape[2] }, w, 1e-6)
            end, x, weight, bias)
            check(function(a, w, b)
               return grain.batch_norm(a, nil, nil, w, b, true)
            end, x, weight, bias)
         end
      end)

      it("softmax and the losses take rows that start anywhere", function()
         for _, shape in ipairs({ { 9, 5 }, { 7, 16 }, { 3, 2051 } }) do
            local logits, labels = random(shape) * 3, grain.randint(0, shape[2], { shape[1] })
            labels[2] = -100
            check(grain.softmax, logits)
            check(grain.log_softmax, logits)
            check(grain.cross_entropy, logits, labels)
            gpu.against_float64(function(x, weight, classes)
               return grain.linear_cross_entropy(x, weight, classes)
            end, { random(shape[1], 6), random(6, shape[2]) / 2, labels }, gpu.TOLERANCES[dtype])
         end
      end)

      it("RoPE turns pairs of either kind, and passes the rest on", function()
         for _, interleaved in ipairs({ false, true }) do
            check(function(x, positions)
               local frequencies = grain.tensor({ 1, 0.1, 0.01 }, { device = x.device })
               return grain.rope(
                  x:transpose(2, 3),
                  positions,
                  frequencies,
                  { interleaved = interleaved, scale = 1.5 }
               )
            end, random(2, 11, 3, 9), grain.arange(11) + 40)
         end
      end)

      it("pooling takes whole and ragged packets of channels", function()
         for _, channels in ipairs({ 16, 11 }) do
            check(function(x)
               return grain.max_pool(x, 3, 2, { padding = 1 }), grain.avg_pool(x, 2)
            end, (grain.randperm(channels * 15) - 100):view(1, channels, 3, 5):to(dtype))
         end
      end)

      it("a long sum is not rounded on the way", function()
         assert.equal(40960, grain.ones(40960, { dtype = dtype, device = "cuda" }):sum():item())
      end)
   end)
end

describe("under autocast on CUDA,", function()
   local function product(x, weight)
      return grain.autocast("bfloat16", grain.matmul, x, weight)
   end

   it("a weight's copy follows every way of changing the weight", function()
      local x, weight = grain.ones(1, 2, CUDA), grain.parameter(grain.ones(2, 1, CUDA))
      local optimizer = grain.optim.SGD({ weight }, { lr = 1 })
      local function descend()
         optimizer:zero_grad()
         product(x, weight):sum():backward()
         optimizer:step()
      end
      local compiled = grain.compile(descend)
      for i, step in ipairs({ descend, compiled, compiled, compiled, descend, compiled }) do
         step()
         assert.equal(2 - 2 * i, product(x, weight):item())
      end
      weight:detach()[1] = 8
      assert.equal(3, product(x, weight):item())
      weight:detach():copy_(grain.ones(2, 1))
      assert.equal(2, product(x, weight):item())
      assert.equal("float16", grain.autocast("float16", grain.matmul, x, weight).dtype)
   end)

   it("a weight that is used twice gets both gradients, in float32", function()
      local x, weight = grain.ones(1, 2, CUDA), grain.parameter(grain.ones(2, 2, CUDA))
      local total = product(x * 256, weight):sum() + product(x, weight:t()):sum()
      total:backward()
      assert.same({ { 257, 257 }, { 257, 257 } }, weight.grad:totable())
   end)

   it("linear_cross_entropy's sum over the rows may pass float16's range", function()
      local x, weight = grain.full({ 100, 1 }, 2000, CUDA), grain.parameter(grain.zeros(1, 2, CUDA))
      local labels = grain.zeros(100, { dtype = "int64", device = "cuda" })
      grain.autocast("float16", grain.linear_cross_entropy, x, weight, labels):backward()
      assert.close({ { -1000, 1000 } }, weight.grad:totable(), 1e-6) -- x (softmax - one_hot)
   end)

   it("a recomputed block gives a weight its gradient, and notices if the weight has changed", function()
      local x, weight = grain.ones(1, 2, CUDA), grain.parameter(grain.ones(2, 1, CUDA))
      local function loss()
         return grain.recompute(function(input)
            return product(input, weight):square():sum()
         end, x)
      end
      loss():backward()
      assert.same({ { 4 }, { 4 } }, weight.grad:totable())
      local outdated = product(x, weight):sum() + loss()
      weight:detach():add_(1)
      assert.raises("a tensor that a recomputed block reads was changed in place", function()
         outdated:backward()
      end)
   end)

   if gpu.emulated then
      it("a weight is cast once for each update", function()
         local counts = gpu.launches(
            [[local x = grain.ones(8, 8):to("bfloat16", "cuda")
            local weight = grain.parameter(grain.ones(8, 8):to("cuda"))]],
            [[for i = 1, 6 do
               grain.autocast("bfloat16", grain.matmul, x, i % 2 == 0 and weight or weight:t())
               if i == 3 then weight:detach():add_(1) end
            end]]
         )
         assert.same({ copy = 2, add = 1, cuBLASLt = 6 }, counts)
      end)
   end
end)
