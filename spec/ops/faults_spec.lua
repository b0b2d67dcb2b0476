-- Numeric faults that users of other frameworks have met, and their right values.

local grain = require "grain"

for _, dtype in ipairs({ "float32", "float64" }) do
   local function leaf(values)
      return grain.tensor(values, { dtype = dtype, requires_grad = true })
   end

   describe("#kernels in " .. dtype, function()
      it("cross entropy averages over the labels that are not ignored", function()
         local x = leaf({ { 0.1, 0.2 }, { 0.3, 0.4 }, { 0.5, 0.6 } })
         local loss = grain.cross_entropy(x, grain.tensor({ 1, 0, -100 }))
         loss:backward()
         assert.close(0.6944, loss, 5e-5)
         assert.close({ { 0.2375, -0.2375 }, { -0.2625, 0.2625 }, { 0, 0 } }, x.grad, 5e-5)
      end)

      it("cross entropy with every label ignored is 0, with no gradient", function()
         local x = leaf({ { 1, 2 }, { 3, 4 } })
         local loss = grain.cross_entropy(x, grain.tensor({ -100, -100 }))
         loss:backward()
         assert.close({ 0, { 0, 0, 0, 0 } }, { loss, x.grad }, 0)
      end)

      it("cross entropy is exact at any magnitude", function()
         assert.close(
            { 0, 2e30, math.log(2) },
            grain.cross_entropy(
               leaf({ { 1e30, -1e30 }, { 1e30, -1e30 }, { 1e30, 1e30 } }),
               grain.tensor({ 0, 1, 0 }),
               { reduction = "none" }
            )
         )
      end)

      it("a label out of range is named, with its position", function()
         for _, loss in ipairs({ "cross_entropy", "nll_loss" }) do
            assert.raises(
               loss .. ": label 3 at position 2 is outside 0..2 (labels count from 0)",
               grain[loss],
               grain.zeros({ 3, 3 }, { dtype = dtype }),
               grain.tensor({ 0, 3, 2 })
            )
         end
      end)

      it("softmax keeps small probabilities", function()
         local x = leaf({ -5.2040, 7.8325 })
         assert.close(2.1793, x:softmax()[1] * 1e6, 5e-5)
         assert.close(0.9999978, x:softmax()[2], 1e-7)
         assert.close(-13.0365, x:log_softmax()[1], 1e-6)
      end)

      it("softmax of a masked row is zero, and so is its gradient", function()
         local x = leaf({ { 0, 0 }, { -1 / 0, -1 / 0 } })
         local y = x:softmax()
         y:backward(grain.tensor({ { 1, 0 }, { 1, 0 } }))
         assert.close({ { 0.5, 0.5, 0, 0 }, { 0.25, -0.25, 0, 0 } }, { y, x.grad })
      end)

      it("the norm of zeros has a zero gradient", function()
         local x = leaf({ 0, 0 })
         x:norm():backward()
         assert.close({ 0, 0 }, x.grad, 0)
      end)

      it("NaN passes through relu, max, pooling and softmax", function()
         local x, nan = leaf({ 1, 0 / 0 }), 0 / 0
         assert.close(
            { { 1, nan }, nan, nan, { nan, nan } },
            { x:relu(), x:max(), x:view(1, 1, 2):max_pool(2), x:softmax() }
         )
      end)
   end)
end
