-- The random ops of layers, against the distributions that they should have.

local grain = require "grain"

local ON = { device = os.getenv("GRAIN_TEST_DEVICE") or "cpu" }

describe("noise:", function()
   before_each(function()
      grain.seed(1)
   end)

   it("channel dropout keeps or drops each channel whole, and only in training", function()
      for op, shape in pairs({
         [grain.dropout1d] = { 20, 50, 2 },
         [grain.dropout2d] = { 20, 50, 2, 2 },
         [grain.dropout3d] = { 20, 50, 1, 2, 2 },
      }) do
         local x = grain.ones(shape, ON)
         local y = op(x, 0.75):flatten(3)
         assert.is_true(y:min(3):equal(y:max(3)))
         assert.same({ 0, 4 }, y:unique():totable())
         assert.near(0.75, y:eq(0):mean():item(), 0.05)
         assert.is_true(op(x, 0.75, false):equal(x))
         assert.equal(0, op(x, 1):count_nonzero():item())
      end
      local unbatched = grain.ones({ 100, 3 }, ON):dropout1d()
      assert.is_true(unbatched:min(2):equal(unbatched:max(2)))
      assert.raises("batch x channels x 2 spatial axes", grain.dropout2d, unbatched)
   end)

   it("gumbel_softmax draws categories by their probabilities, with the soft sample's gradient", function()
      local logits = grain.tensor({ 0.1, 0.2, 0.7 }, ON):log()
      logits.requires_grad = true
      local function sample(hard)
         grain.seed(2)
         local y = logits:expand(2000, 3):gumbel_softmax(0.5, hard)
         return y, grain.grad(y:select(2, 1):sum(), logits)
      end
      local y, grad = sample(true)
      assert.same({ 0, 1 }, y:unique():totable())
      assert.is_true(y:mean(1):allclose(logits:exp(), { atol = 0.035 }))
      assert.close(select(2, sample(false)), grad, 1e-6)
   end)

   it("trunc_normal has the bounds and the moments of a truncated normal", function()
      local x = grain.init.trunc_normal(grain.empty({ 5000 }, ON), 1, 2, 1, 1000)
      assert.is_true(x:min():item() >= 1)
      assert.near(1 + 2 * math.sqrt(2 / math.pi), x:mean():item(), 0.06)
      assert.near(4 * (1 - 2 / math.pi), x:var():item(), 0.12)
      assert.is_true(grain.init.trunc_normal(x):abs():max():item() < 2)
      assert.near(0.02, grain.init.trunc_normal(x, { std = 0.02 }):std():item(), 0.001)
      assert.near(3, grain.init.normal(x, 3, { std = 0.02 }):mean():item(), 0.001)
      assert.raises("more than 6 deviations", grain.init.trunc_normal, x, 0, 0.1, 1, 2)
   end)
end)
