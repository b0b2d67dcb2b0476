-- Batches count by their loss's denominator. The oracle is the same loss of all the samples at once.

local grain = require "grain"
local system = require "spec.support.system"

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

local square = grain.custom_op({
   name = "square",
   forward = function(ctx, x)
      ctx:save(x)
      return x * x
   end,
   backward = function(ctx, gy)
      return 2 * gy * ctx:saved()
   end,
})

local sum_of_squares = grain.custom_op({
   name = "sum_of_squares",
   forward = function(ctx, x)
      ctx:save(x)
      return x:square():sum()
   end,
   backward = function(ctx, gy)
      return 2 * gy * ctx:saved()
   end,
})

local LOSSES = {
   ["a sum of a custom op's elements"] = function(output)
      return square(output):sum()
   end,
   ["a custom op that sums"] = function(output)
      return sum_of_squares(output)
   end,
   ["a sum of each sample's loss from vmap"] = function(output)
      return grain.vmap(grain.norm)(output):sum()
   end,
   ["two terms times a tensor"] = function(output, target)
      return (cross_entropy(output, target) + output:square():mean()) * weight[3]
   end,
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
   ["a last layer that is fused with its loss"] = function(output, target)
      return grain.linear_cross_entropy(output, weight:diag(), target, weight)
   end,
   ["a multiple plus a constant, in a scope"] = function(output, target)
      return grain.scope(function()
         return -(0 + cross_entropy(output, target)) * -0.5 / 2 + 1
      end)
   end,
   ["multiples of sums, by an op and by hand, and a penalty"] = function(output, target)
      local penalty = weight:square():sum()
      return 0.5 * cross_entropy(output, target, { reduction = "sum" })
         - output:square():sum() * 0.1
         + penalty
   end,
   ["sums that are divided together"] = function(output, target)
      return (cross_entropy(output, target, { reduction = "none" }):sum() + output:abs():sum())
         / target:size(1)
   end,
   ["a sum over a count that is kept from 0"] = function(output, target)
      return cross_entropy(output, target, { reduction = "sum" }) / target:ge(0):sum():clamp(1)
   end,
   ["elements that were divided before their sum"] = function(output)
      return (output:square() / output:size(1)):sum()
   end,
   ["terms that are combined in place"] = function(output, target)
      return cross_entropy(output, target):mul_(2):add_(output:square():mean()):sub_(1)
   end,
   ["sums of likelihoods and of triplets"] = function(output)
      local sum, zeros = { reduction = "sum" }, output:zeros_like()
      return output:poisson_nll_loss(zeros, sum) + output:triplet_margin_loss(zeros, zeros + 0.1, sum)
   end,
   ["a mean of each sample's sum"] = function(output)
      return output:flatten(2):square():sum(2):mean()
   end,
   ["a stack of twenty heads"] = function(output, target)
      local heads = {}
      for i = 1, 20 do
         heads[i] = grain.cross_entropy(output:flatten(1, 2) * i, target:flatten())
      end
      return grain.stack(heads):mean()
   end,
   ["two means whose counts are equal in some batches"] = function(output, target)
      local chosen = output[target:ne(2):logical_or(grain.arange(3):eq(0))]
      return chosen:square():sum(2):mean() + output:abs():sum(3):mean()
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
            for _, compile in
               ipairs({ false, not name:find("^two means") }) --[[ a selection cannot be compiled ]]
            do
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

      it("the loss may be recomputed, or come from an imported model", function()
         local data = loader({ inputs, labels }, { batch_size = 2 })
         local function gradient_of(way)
            local model = new_model()
            grain.fit(model, {
               data = data,
               loss = way,
               optimizer = grain.optim.SGD(model, { lr = 0 }),
               accumulate = 4,
               progress = false,
            })
            return model.weight.grad
         end
         local function recomputed(output, target)
            return grain.recompute(loss, output, target)
         end
         assert.close(whole.weight.grad, gradient_of(recomputed), 1e-5)
         if name:find("vmap") then
            return
         end

         local path = system.folder() .. "/loss.h5"
         grain.export(loss, { whole(inputs), labels }, path, { dynamic = { { 1 }, { 1 } } })
         local imported = grain.import(path)
         assert.close(expected, grain.evaluate(whole, { data = data, loss = imported }).loss, 1e-5)
         if name:find("custom op") then
            assert.raises("does not hold a custom op's backward", gradient_of, imported)
         else
            assert.close(whole.weight.grad, gradient_of(imported), 1e-5)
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

   it("is found inside a compiled step", function()
      local model = new_model()
      local step = grain.compile(function(x, y)
         return cross_entropy(model(x), y)
      end)
      local expected = grain.no_grad(step, inputs, labels)
      local data = loader({ inputs, labels }, { batch_size = 2 })
      assert.close(expected, grain.evaluate(model, { data = data, step = step }).loss, 1e-5)
   end)

   it("is weighted likewise as a metric", function()
      local row = evaluate(2, cross_entropy, { again = cross_entropy })
      assert.close(cross_entropy(new_model()(inputs), labels), row.again, 1e-5)
   end)
end)
