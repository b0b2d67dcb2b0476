-- What `fit` leaves alone: weights under a bad gradient, and layers in eval mode.

local grain = require "grain"

local chain, loader = grain.chain, grain.data.loader

local function fit(model, options)
   options.data = options.data
      or loader({ grain.arange(6):view(3, 2) + 0.5, grain.zeros(3) }, { batch_size = 3 })
   options.loss, options.progress = options.loss or grain.cross_entropy, false
   options.optimizer = options.optimizer or grain.optim.SGD(model, { lr = 0.1 })
   return grain.fit(model, options)
end

describe("fit", function()
   for _, compile in ipairs({ false, true }) do
      it(
         "keeps a gradient or a loss that is not finite from the weights, compile = " .. tostring(compile),
         function()
            for message, loss in pairs({
               ["the gradient of 'weight' is NaN at batch 2 of epoch 1"] = function(output, target)
                  return (output * target):abs():sqrt():mean()
               end,
               ["the loss is infinite at batch 2 of epoch 1"] = function(output, target)
                  return output:mean() + 1 / target:mean()
               end,
            }) do
               local model, before = chain.Linear(1, 1), nil
               assert.raises(message, fit, model, {
                  data = loader({ grain.ones(2, 1), grain.tensor({ { 1 }, { 0 } }) }),
                  loss = loss,
                  compile = compile,
                  on_step = function()
                     before = model:flat_parameters()
                  end,
               })
               assert.close(before, model:flat_parameters(), 0)
            end
         end
      )
   end

   it("leaves a layer in eval mode, with all inside it, until the script trains it again", function()
      local model = chain.Sequential({ chain.Sequential({ chain.BatchNorm(2) }), chain.BatchNorm(2) })
      model[1]:eval()
      model:eval()
      fit(model, {
         epochs = 2,
         on_epoch = function()
            model:eval()
         end,
      })
      -- The mean of each feature is 2.5 or 3.5, and two updates take 19% of it.
      assert.close({ 0, 0, 0.475, 0.665 }, { model[1][1].running_mean, model[2].running_mean }, 1e-4)
      fit(model:train(), {})
      assert.is_true(model[1][1].training)
   end)

   it("points to drop_last when a last batch of one fails in batch norm", function()
      local data = loader({ grain.randn(3, 2), grain.zeros(3) }, { batch_size = 2 })
      assert.raises("drop_last = true", fit, chain.BatchNorm(2), { data = data })
   end)
end)
