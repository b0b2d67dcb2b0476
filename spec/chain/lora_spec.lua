local grain = require "grain"

local chain = grain.chain

local Net = grain.Chain:extend("Net")

function Net:init()
   self.embed = chain.Embedding(7, 4)
   self.blocks = { chain.TransformerBlock(4, 2, { dropout = 0.5 }), chain.TransformerBlock(4, 2) }
   self.head = chain.Linear(4, 7)
   chain.tie(self.head, "weight", self.embed, "weight", { transpose = true })
end

function Net:forward(ids)
   return self.head(self.blocks[2](self.blocks[1](self.embed(ids))))
end

local IDS = grain.tensor({ { 1, 5, 2 } })

local function trainable(model)
   local names = {}
   for name, parameter in model:named_parameters() do
      names[#names + 1] = parameter.requires_grad and name or nil
   end
   return table.concat(names, " ")
end

--- Makes the adapters do something.
local function disturb(model)
   for name, parameter in model:named_parameters() do
      if name:find("lora%.B$") then
         grain.init.normal(parameter)
      end
   end
   return model
end

describe("lora", function()
   it("adapts the layers whose paths end in a target, and trains only those and `train`", function()
      local model = Net():eval()
      local before, query = model(IDS), model.blocks[1].attention.query
      local weight = query.weight
      assert.equal(model, grain.lora(model, { targets = { "query", "2.linear1" }, train = { "1.norm2" } }))
      assert.equal(
         "blocks.1.attention.query.lora.A blocks.1.attention.query.lora.B blocks.1.norm2.weight "
            .. "blocks.1.norm2.bias blocks.2.attention.query.lora.A blocks.2.attention.query.lora.B "
            .. "blocks.2.linear1.lora.A blocks.2.linear1.lora.B",
         trainable(model)
      )
      assert.is_true(rawequal(query, model.blocks[1].attention.query) and rawequal(weight, query.weight))
      assert.close(before, model(IDS), 0)
      assert.is_false(query.lora.training)
      assert.is_true(model:train().blocks[1].training and query.lora.training)
   end)

   it("computes x W + b + scale x A B, from PEFT's start", function()
      for use_rslora, scale in pairs({ [false] = 6 / 4, [true] = 6 / 2 }) do
         local layer, x = chain.Linear(100, 3), grain.randn(2, 100)
         layer.weight = grain.parameter(grain.randn(3, 100):t())
         grain.lora(layer, { rank = 4, alpha = 6, use_rslora = use_rslora })
         local A, B = layer.lora.A, layer.lora.B
         assert.same({ { 100, 4 }, { 4, 3 }, 0 }, { A.shape, B.shape, B:abs():max():item() })
         assert.is_true(A:abs():max():item() <= 0.1 and A:max():item() > 0.09 and A:min():item() < -0.09)
         disturb(layer)
         local expected = x:matmul(layer.weight + scale * A:matmul(B)) + layer.bias
         assert.close(expected, layer(x), 1e-4)
         assert.close(expected, grain.merge_lora(layer)(x), 1e-4)
      end
   end)

   it("drops inputs of the adapter alone, and only in training", function()
      local layer, x = grain.lora(chain.Linear(8, 3), { dropout = 1 }), grain.randn(2, 8)
      local plain = layer(x)
      assert.close(plain, disturb(layer)(x), 0)
      assert.is_false(plain:allclose(layer:eval()(x)))
   end)

   it("keeps float32 adapters on half-precision weights", function()
      local layer = disturb(grain.lora(chain.Linear(8, 3):to("bfloat16")))
      local y = layer(grain.randn(2, 8):to("bfloat16"))
      y:sum():backward()
      assert.same(
         { "bfloat16", "float32", "float32" },
         { y.dtype, layer.lora.A.dtype, layer.lora.A.grad.dtype }
      )
      assert.is_nil(layer.weight.grad)
      assert.equal("bfloat16", grain.merge_lora(layer).weight.dtype)
   end)

   it("matches a published model's own names too, and leaves its output layer out of all-linear", function()
      local Published = Net:extend("Published")
      function Published.published_name(_, path)
         return (
            path:gsub("^head", "lm_head"):gsub("^blocks%.(%d)", function(i)
               return "h." .. i - 1
            end)
         )
      end
      local named = grain.lora(Published(), { targets = { "h.0.linear2" } })
      assert.equal("blocks.1.linear2.lora.A blocks.1.linear2.lora.B", trainable(named))
      local all = grain.lora(Published())
      assert.equal(24, select(2, trainable(all):gsub("lora", "")))
      assert.is_nil(all.head.lora)
   end)

   it("unties a layer that it trains, so that the embedding stays frozen", function()
      local model = Net():eval()
      local before = model(IDS)
      grain.lora(model, { targets = { "2.linear2" }, train = { "head" } })
      assert.matches("lora.B head.weight head.bias$", trainable(model))
      assert.is_false(model.embed.weight.requires_grad)
      assert.close(before, model(IDS), 1e-6)
   end)

   it("names what is wrong, and then changes nothing", function()
      local model = Net()
      local before = trainable(model)
      for message, options in pairs({
         ["unknown target 'qeury' (did you mean 'query'?)"] = { targets = { "key", "qeury" } },
         ["unknown target 'ery'"] = { targets = { "ery" } },
         ["did you mean 'attention.value'"] = { targets = { "atention.value" } },
         ["'embed' is an Embedding, and only a Linear"] = { targets = { "embed" } },
         ["unknown layer to train 'haed' (did you mean 'head'?)"] = { train = { "haed" } },
         ["no Linear layer is left to adapt outside 'train'"] = { targets = { "head" }, train = { "head" } },
         ["'rank' must be a whole number"] = { rank = 0 },
      }) do
         assert.raises(message, grain.lora, model, options)
      end
      assert.equal(before, trainable(model))
      assert.raises("the model has no adapters", grain.merge_lora, model)
      assert.raises("already has adapters", grain.lora, grain.lora(model))
      local taken = chain.Linear(1, 1)
      taken.lora = chain.Linear(2, 2)
      assert.same({ 1, 1 }, taken(grain.ones(1, 1)).shape)
      assert.raises("already has a field named 'lora'", grain.lora, taken)
      local Own = chain.Linear:extend("Own")
      Own.forward = print
      assert.raises("a forward method of its own", grain.lora, Own(2, 2))
   end)
end)

describe("merge_lora", function()
   it("gives the same results without adapters, and leaves a tied embedding as it was", function()
      local model = disturb(grain.lora(Net():eval(), { rank = 2, alpha = 0.5 }))
      local expected, embedding, copy = model(IDS), model.embed.weight:clone(), model:clone()
      grain.merge_lora(model)
      assert.close(expected, model(IDS), 1e-4)
      assert.close(embedding, model.embed.weight, 0)
      assert.is_nil(tostring(model):find("LoRA"))
      assert.close(expected, copy(IDS), 0)
   end)

   it("makes a compiled function trace again", function()
      local layer, x = chain.Linear(3, 2), grain.randn(1, 3)
      local compiled = grain.compile(layer)
      compiled(x)
      local expected = disturb(grain.lora(layer))(x)
      assert.close(expected, compiled(x), 0)
      grain.merge_lora(layer)
      assert.close(expected, compiled(x), 1e-5)
   end)
end)
