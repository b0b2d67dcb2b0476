-- linear_cross_entropy against the two ops that it fuses, with enough logits for several chunks.

local grain = require "grain"
local kernels = require "spec.support.kernels"

local ROWS, WIDTH, CLASSES = 131, 3, 65543 -- two chunks

local function fused(labels, options)
   return function(x, weight, bias)
      return grain.linear_cross_entropy(x, weight, labels, bias, options)
   end
end

local function plain(labels, options)
   return function(x, weight, bias)
      return grain.cross_entropy(grain.linear(x, weight, bias), labels, options)
   end
end

local function leaf(x)
   x.requires_grad = true
   return x
end

describe("#kernels linear_cross_entropy", function()
   kernels.seeded(5)

   local function some_labels(rows, classes)
      return grain.randint(0, classes, { rows }):masked_fill(grain.arange(rows):remainder(5):eq(1), -100)
   end

   it("adds up its chunks, with a transposed weight and a bias", function()
      local labels, seeds = some_labels(ROWS, CLASSES), {}
      local inputs = { grain.randn(ROWS, WIDTH), grain.randn(CLASSES, WIDTH):t(), grain.randn(CLASSES) }
      local found = kernels.differentiate(fused(labels), inputs, "float32", seeds)
      for i, expected in ipairs(kernels.differentiate(plain(labels), inputs, "float32", seeds)) do
         assert.is_true((found[i] - expected):abs():max():item() <= 1e-5 * expected:abs():max():item())
      end
   end)

   it("agrees with float64 on ragged shapes", function()
      for _, classes in ipairs({ 1, 15, 16, 67, 1031 }) do
         local rows = math.random(40)
         local x, weight = grain.randn(rows, 7), grain.randn(7, classes)
         kernels.agree(classes .. " classes", fused(some_labels(rows, classes)), x, weight)
      end
   end)

   it("keeps the digits of a loss near zero, and of its gradient", function()
      local x = leaf(grain.tensor({ { 30, 0 } }))
      local loss = grain.linear_cross_entropy(x, grain.eye(2), grain.tensor({ 0 }))
      loss:backward()
      assert.close(1, loss:item() / math.exp(-30), 1e-5)
      assert.close({ -1, 1 }, x.grad[1] / math.exp(-30), 1e-5)
   end)
end)

describe("linear_cross_entropy", function()
   kernels.seeded(6)

   it("does no work for the gradient of a frozen weight", function()
      local x, weight, labels = leaf(grain.randn(9, 4)), grain.randn(4, 6), grain.randint(0, 6, { 9 })
      local function matmuls()
         local rows = grain.profile(function()
            grain.linear_cross_entropy(x, weight, labels):backward()
         end, { trace = false, print = false })
         for _, row in ipairs(rows) do
            if row.op == "product" then
               return row.calls
            end
         end
      end
      assert.equal(2, matmuls())
      leaf(weight)
      assert.equal(3, matmuls())
   end)

   it("gives a bad label's position among all the rows", function()
      local labels = grain.zeros({ ROWS }, { dtype = "int64" })
      labels[ROWS] = CLASSES
      local x, weight = grain.zeros(ROWS, 1), grain.zeros(1, CLASSES)
      assert.raises("label 65543 at position 131", grain.linear_cross_entropy, x, weight, labels)
      assert.raises("needs labels of shape 131, not 2", grain.linear_cross_entropy, x, weight, grain.zeros(2))
   end)

   it("has a mean's gradient in float16, where that of the sum would overflow", function()
      local x, labels = 200 * grain.ones(1024, 2), grain.zeros({ 1024 }, { dtype = "int64" })
      for _, weight in ipairs({ leaf(grain.zeros(2, 4)), leaf(grain.zeros(4, 2):to("float16"):t()) }) do
         grain.autocast("float16", fused(labels), x, weight):backward()
         assert.close({ { -150, 50, 50, 50 }, { -150, 50, 50, 50 } }, weight.grad:to("float32"), 0)
      end
   end)

   it("gives a float32 loss for half-precision inputs, and works when recomputed", function()
      local labels = grain.randint(0, 50, { 9 })
      local inputs = { grain.randn(9, 4):to("bfloat16"), grain.randn(4, 50):to("bfloat16") }
      local seeds = { grain.tensor(1) }
      local expected = kernels.differentiate(plain(labels), inputs, "float64", seeds)
      local halves = kernels.differentiate(fused(labels), inputs, "bfloat16", seeds)
      local again = kernels.differentiate(function(...)
         return grain.recompute(fused(labels), ...)
      end, inputs, "float64", seeds)
      assert.equal("float32", halves[1].dtype)
      for i = 1, 3 do
         assert.close(expected[i], halves[i]:to("float64"), 3e-2)
         assert.close(expected[i], again[i], 1e-12)
      end
   end)
end)
