local chains = require "spec.support.chains"
local grain = require "grain"
local chain = grain.chain

local function lines(...)
   return table.concat({ ... }, "\n")
end

describe("a chain as text", function()
   local model
   before_each(function()
      local inner = chain.Sequential({ chain.Linear(30, 30):freeze(), chain.Dropout() })
      model = chain.Sequential({ chain.Linear(100, 30), inner, chain.Linear(30, 100) })
      chain.tie(model[3], "weight", model[1], "weight", { transpose = true })
   end)

   it("prints as a tree", function()
      local expected = lines(
         "Sequential  4,060 parameters",
         "  1: Linear(weight 100x30, bias 30)  3,030 parameters",
         "  2: Sequential  930 parameters",
         "    1: Linear(weight 30x30, bias 30)  930 parameters  frozen",
         "    2: Dropout",
         "  3: Linear(weight 30x100, bias 100)  3,100 parameters"
      )
      assert.equal(expected, tostring(model))
   end)

   it("prints the functions of a Sequential, and a layer that it holds twice", function()
      local shared = chain.Sequential({ grain.tanh })
      local expected = lines(
         "Sequential",
         "  1: relu",
         "  2: Sequential",
         "    1: tanh",
         "  3: function",
         "  4: Sequential, the same as 2",
         "  5: sigmoid"
      )
      assert.equal(
         expected,
         tostring(chain.Sequential({ grain.relu, shared, math.abs, shared, grain.sigmoid }))
      )
   end)

   it("prints buffers and the members of lists", function()
      local list = { grain.parameter(grain.ones(1)), chain.Identity() }
      assert.equal(
         lines("Holder(mean 2, list.1 1)  1 parameter", "  list.2: Identity"),
         tostring(chains.holder("mean", grain.buffer(grain.ones(2)), "list", list))
      )
   end)

   it("has a summary that counts each parameter once", function()
      local expected = lines(
         "name  class       tensors                                  parameters",
         "      Sequential                                                    0",
         "1     Linear      weight 100x30, bias 30                        3,030",
         "2     Sequential                                                    0",
         "2.1   Linear      weight 30x30 (frozen), bias 30 (frozen)         930",
         "2.2   Dropout                                                       0",
         "3     Linear      weight 30x100 (tied), bias 100                  100",
         "4,060 parameters: 3,130 trainable, 930 frozen"
      )
      assert.equal(expected, model:summary())
   end)

   it("shows the outputs for an example, run in eval mode without gradients", function()
      local seen
      model:on_forward(function(layer, _, output)
         seen = { layer.training, output.requires_grad }
      end)
      local text = model:summary(grain.ones(8, 100))
      assert.matches("tensors +output +parameters\n +Sequential +8x100 +0\n", text)
      assert.matches("Dropout +8x30 +0\n", text)
      assert.same({ false, false }, seen)
   end)

   it("leaves modes as they were, even when the example fails", function()
      assert.raises("Sequential.1: linear", model.summary, model, grain.ones(8, 7))
      assert.same({ true, true }, { model[2][2].training, model[2][1]:unfreeze().training })
   end)
end)
