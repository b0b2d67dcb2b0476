local chains = require "spec.support.chains"
local grain = require "grain"
local chain, tensor = grain.chain, grain.tensor

describe("activation chains", function()
   local x = tensor({ { -2, 0.5 }, { 3, -0.25 } })

   it("apply their ops, with the constructor's arguments", function()
      for name, call in pairs({
         ReLU = { "relu" },
         LeakyReLU = { "leaky_relu", 0.3 },
         ELU = { "elu", { alpha = 2 } },
         SELU = { "selu" },
         GELU = { "gelu", "tanh" },
         SiLU = { "silu" },
         Softplus = { "softplus", 2, 1 },
         Hardtanh = { "hardtanh", 0, 2 },
         LogSigmoid = { "log_sigmoid" },
         Sigmoid = { "sigmoid" },
         Tanh = { "tanh" },
         Softmax = { "softmax", 1 },
         LogSoftmax = { "log_softmax" },
      }) do
         assert.close(grain[call[1]](x, unpack(call, 2)), chain[name](unpack(call, 2))(x), 0)
      end
      assert.raises("LeakyReLU: unknown option 'slope'", chain.LeakyReLU, { slope = 1 })
      assert.raises("ELU: 'alpha' is given twice", chain.ELU, 1, { alpha = 2 })
      assert.raises("ReLU: argument 1 is one too many", chain.ReLU, true)
   end)

   it("PReLU learns a slope for each channel", function()
      local layer = chain.PReLU(2, { init = 0.5 })
      local y = layer(x)
      y:sum():backward()
      assert.close({ { { -1, 0.5 }, { 3, -0.125 } }, { -2, -0.25 } }, { y, layer.weight.grad })
      assert.same({ 0.25 }, chain.PReLU().weight:totable())
      assert.same({ 0.5 }, chain.PReLU({ init = 0.5 }).weight:totable())
   end)

   it("RReLU draws slopes in training, and uses their mean otherwise", function()
      grain.seed(1)
      local layer, input = chain.RReLU(0.2, 0.4), grain.full({ 10000 }, -1, { requires_grad = true })
      local slopes = -layer(input)
      assert.close({ 0.2, 0.3, 0.4 }, { slopes:min(), slopes:mean(), slopes:max() }, 0.002)
      assert.close(-slopes, grain.grad(slopes:sum(), { input }))
      layer:eval()
      assert.close({ { -0.6, 0.5 }, { 3, -0.075 } }, layer(x))
   end)
end)

describe("loss chains", function()
   local x, y = tensor({ { 0.2, 0.7 }, { 0.9, 0.4 } }), tensor({ { 1, 0 }, { 0.5, 0.5 } })
   local labels, signs, weight = tensor({ 1, 0 }), tensor({ 1, -1 }), tensor({ 2, 3 })

   it("apply their ops, with the constructor's options", function()
      for name, call in pairs({
         MSE = { "mse_loss", x, y, { reduction = "sum" } },
         L1 = { "l1_loss", x, y, {} },
         Huber = { "huber_loss", x, y, { delta = 0.5 } },
         SmoothL1 = { "smooth_l1_loss", x, y, { beta = 0.5 } },
         NLL = { "nll_loss", x, labels, { weight = weight } },
         CrossEntropy = { "cross_entropy", x, labels, { weight = weight, label_smoothing = 0.1 } },
         MultiMargin = { "multi_margin_loss", x, labels, { p = 2, margin = 2 } },
         BCE = { "binary_cross_entropy", x, y, { weight = weight } },
         BCEWithLogits = { "binary_cross_entropy_with_logits", x, y, { pos_weight = weight } },
         KLDiv = { "kl_div", x, y, { reduction = "batchmean", log_target = true } },
         HingeEmbedding = { "hinge_embedding_loss", x[1], signs, { margin = 2 } },
         MarginRanking = { "margin_ranking_loss", x[1], y[1], signs, { margin = 2 } },
         CosineEmbedding = { "cosine_embedding_loss", x, y, signs, { margin = 0.5 } },
         CTC = { "ctc_loss", x, tensor({ 0 }), tensor(2), tensor(1), { blank = 1 } },
      }) do
         assert.close(
            grain[call[1]](unpack(call, 2)),
            chain[name](call[#call])(unpack(call, 2, #call - 1)),
            0
         )
      end
   end)

   it("hold their weights as buffers", function()
      local loss = chain.CrossEntropy({ weight = weight })
      assert.same({ "", "weight" }, { chains.names(loss), chains.names(loss, "named_buffers") })
      loss:to("float64")
      assert.same({ "float64", "float32" }, { loss.weight.dtype, weight.dtype })
   end)
end)
