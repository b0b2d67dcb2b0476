-- What a compiled function tells its user: errors in a replay, warnings, and its plan.

local grain = require "grain"
local system = require "spec.support.system"
local chain = grain.chain

describe("compile", function()
   it("words a value out of range in a replay as an eager call does", function()
      local loss, good = grain.compile(grain.binary_cross_entropy), grain.tensor({ 0.5, 0.5 })
      loss(good, good)
      assert.raises(
         "probabilities must be from 0 to 1, not 1.5 (at position 2)",
         loss,
         grain.tensor({ 0.5, 1.5 }),
         good
      )
   end)

   it("warns once when it keeps tracing", function()
      local output = system.run(system.lua([[
         local scale = 0
         local f = grain.compile(function(x) return x * scale end)
         for i = 1, 40 do scale = i f(grain.ones(1)) end]]))
      assert.equal(1, select(2, output:gsub("because 'scale' keeps changing", "")))
   end)

   it("explains its plan: pruning, fusions and the arena", function()
      local w, b = grain.randn(256, 256), grain.randn(256)
      local step = grain.compile(function(x)
         local _ = x:exp()
         return (((x:matmul(w) + b):relu():t() * 2 + 1):tanh()):sum()
      end)
      assert.matches("no plan yet", tostring(step))
      step(grain.randn(256, 256))
      local text = tostring(step)
      assert.matches("1 pruned", text)
      if grain.instruction_set() ~= "portable" then
         assert.matches("product + add", text, 1, true)
      end
      assert.matches("mul + add + tanh", text, 1, true)
      assert.matches("arena %d+%.%d [KM]B", text)
   end)

   it("prunes what nothing reads, unless it could raise", function()
      local step = grain.compile(function(x, ids)
         x:matmul(x):softmax():sum(1):argmax()
         x:index_select(1, ids)
      end)
      step(grain.ones(2, 2), grain.arange(2))
      assert.matches("^1 kernels .* 4 pruned", tostring(step))
      assert.raises("index 2", step, grain.ones(2, 2), grain.arange(1, 3))
   end)
end)

describe("a compiled residual block", function()
   if grain.instruction_set() == "portable" then
      pending("needs the tuned convolution, whose results lie channels-last")
      return
   end

   it("fuses norm, add and relu, and the gradient of relu into the convolution's", function()
      local first, second, norm = chain.Conv2d(4, 4, 1), chain.Conv2d(4, 4, 1), chain.BatchNorm(4)
      local step = grain.compile(function(x)
         local h = first(x):relu()
         local y = (norm(second(second(h):relu())) + h):relu()
         y:sum():backward()
      end)
      step(grain.randn(2, 4, 5, 5))
      assert.matches("standardize + add + relu", tostring(step), 1, true)
      assert.matches("convolve + relu", tostring(step), 1, true)
      assert.matches("convolve_input_grad + relu_grad", tostring(step), 1, true)
   end)
end)

describe("weights that a compiled function has computed", function()
   it("keep their layout in another format", function()
      local model, copy, x = chain.Linear(3, 3), chain.Linear(3, 3), grain.randn(2, 3)
      local double, path = grain.compile(grain.add), system.folder() .. "/model.safetensors"
      for _ = 1, 2 do
         grain.save({ weight = double(model.weight, model.weight), bias = model.bias * 2 }, path)
         copy:load(path)
         assert.close(model(x) * 2, copy(x), 1e-5)
      end
   end)
end)
