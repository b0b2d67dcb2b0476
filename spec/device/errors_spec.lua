-- Errors that read the same on GRAIN_TEST_DEVICE as on the CPU, and leave it usable.

local grain = require "grain"

local device = os.getenv("GRAIN_TEST_DEVICE") or "cpu"
local there = { device = device }

describe("the device", function()
   it("refuses an output gradient of 9 elements for 8, and changes no gradient", function()
      local layer = grain.chain.Linear(2, 8):to(device)
      local y, message = layer(grain.ones(2, there)), "the gradient has shape 9 but the tensor has shape 8"
      assert.raises(message, y.backward, y, grain.ones(9, there))
      assert.raises(message, grain.grad, y, layer.bias, { grad_outputs = grain.ones(9, there) })
      y:backward(grain.ones(8, there))
      assert.equal(8, layer.bias.grad:sum():item())
   end)

   it("names a label beyond the classes, and then takes good ones", function()
      local function loss(labels)
         return grain.cross_entropy(grain.zeros(3, 3, there), grain.tensor(labels, there)):item()
      end
      assert.raises("label 3 at position 2 is outside 0..2", loss, { 0, 3, 2 })
      assert.close(math.log(3), loss({ 0, 1, 2 }))
   end)
end)
