-- Batches count by their loss's denominator. The oracle is the same loss of all the samples at once.

local grain = require "grain"

local chain, loader = grain.chain, grain.data.loader

grain.seed(1)
local inputs = grain.randn(7, 3, 2)
local labels = grain.tensor({
   { 0, 1, 2 },
   { 2, -100, -100 },
   { -100, -100, -100 },
   { 1, 1, -100 },
   { 0, 0, 0 },
   { -100, 2, -100 },
   { 1, 0, 2 },
}, { dtype = "int64" })
local weight = grain.tensor({ 0.2, 1, 5 })

local function cross_entropy(output, target, options)
   options = options or {}
   options.axis = 3
   return grain.cross_entropy(output, target, options)
end

local LOSSES = {
   ["a chain with ignored labels"] = chain.CrossEntropy({ axis = 3 }),
   ["a chain with class weights and smoothing"] = chain.CrossEntropy({
      axis = 3,
      weight = weight,
      label_smoothing = 0.1,
   }),
   ["a sum"] = chain.CrossEntropy({ axis = 3, reduction = "sum" }),
   ["a function that flattens, with another ignored label"] = function(output, target)
      return grain.nll_loss(
         output:log_softmax(3):flatten(1, 2),
         target:clamp(0):flatten(),
         weight,
         { ignore_index = 0 }
      )
   end,
   ["a multiple plus a constant, in a scope"] = function(output, target)
      return grain.scope(function()
         return -(0 + cross_entropy(output, target)) * -0.5 / 2 + 1
      end)
   end,
   ["a sum over a mask"] = function(output, target)
      local mask = target:ge(0)
      return (output[{ {}, {}, 1 }]:square() * mask):sum() / mask:sum():clamp(1e-30)
   end,
   ["three terms with different denominators"] = function(output, target)
      local first = grain.cross_entropy(output[{ {}, 1 }], target[{ {}, 1 }])
      return 2 * (cross_entropy(output, target, { weight = weight }) + first) - output:square():mean()
   end,
}

local function new_model()
   grain.seed(2)
   return chain.Linear(2, 3)
end

for name, loss in pairs(LOSSES) do
   describe("with " .. name .. ",", function()
      local whole = new_model()
      local expected = loss(whole(inputs), labels)
      expected:backward()

      it("accumulating gives the gradient and the loss of one batch, compiled or not", function()
         for _, size in ipairs({ 1, 2, 3, 7 }) do
            for _, compile in ipairs({ false, true }) do
               local model = new_model()
               local history = grain.fit(model, {
                  data = loader({ inputs, labels }, { batch_size = size }),
                  step = function(x, y)
                     return loss(model(x), y)
                  end,
                  optimizer = grain.optim.SGD(model, { lr = 0 }),
                  accumulate = 7,
                  epochs = 2,
                  compile = compile,
                  progress = false,
               })
               assert.close(
                  { whole.weight.grad, whole.bias.grad },
                  { model.weight.grad, model.bias.grad },
                  1e-5
               )
               assert.close({ expected, expected }, { history[1].loss, history[2].loss }, 1e-5)
            end
         end
      end)

      it("the loss of a pass does not depend on the size of its batches", function()
         for size = 1, 7 do
            local data = loader({ inputs, labels }, { batch_size = size })
            assert.close(expected, grain.evaluate(whole, { data = data, loss = loss }).loss, 1e-5)
         end
      end)
   end)
end

describe("a mean", function()
   local function evaluate(size, loss, metrics)
      local data = loader({ inputs, labels }, { batch_size = size })
      return grain.evaluate(new_model(), { data = data, loss = loss, metrics = metrics })
   end

   it("over selected elements counts those", function()
      local function loss(output, target)
         return output:sum(3)[target:eq(0):logical_or(target:eq(2))]:square():mean()
      end
      assert.close(loss(new_model()(inputs), labels), evaluate(2, loss).loss, 1e-5)
   end)

   it("over the classes is still weighted by the samples", function()
      local function loss(output)
         return output:square():mean(1):mean()
      end
      assert.close(loss(new_model()(inputs)), evaluate(5, loss).loss, 1e-5)
   end)

   it("is weighted likewise as a metric", function()
      local row = evaluate(2, cross_entropy, { again = cross_entropy })
      assert.close(cross_entropy(new_model()(inputs), labels), row.again, 1e-5)
   end)
end)
