local grain = require "grain"
local system = require "spec.support.system"

local chain = grain.chain

local Net = grain.Chain:extend("Net")

function Net:init()
   self.embed = chain.Embedding(21, 40)
   self.blocks = { chain.Linear(40, 50), chain.Linear(50, 40, { bias = false }) }
   self.head = chain.Linear(40, 21)
   chain.tie(self.head, "weight", self.embed, "weight", { transpose = true })
end

function Net:forward(ids)
   return self.head(self.blocks[2](self.blocks[1](self.embed(ids)):tanh()))
end

local IDS = grain.tensor({ { 1, 20, 2 } }, { dtype = "int64" })

local function off_by(expected, found)
   return ((found - expected):norm() / expected:norm()):item()
end

local function names(iterator)
   local list = {}
   for name in iterator do
      list[#list + 1] = name
   end
   return table.concat(list, " ")
end

before_each(function()
   grain.seed(1)
end)

describe("quantize", function()
   it("refuses a write to a weight until it is a parameter again", function()
      local layer = grain.quantize(chain.Linear(3, 2), "int8")
      assert.raises("would be lost", grain.copy_, layer.weight:detach(), grain.ones(3, 2))
      layer.weight = grain.parameter(layer.weight)
      layer.weight:detach():fill_(1)
      assert.close(grain.ones(3, 2), layer.weight)
   end)

   it("replaces the weights in place, and keeps the layers, the biases and the ties", function()
      for format, most in pairs({ int8 = 0.02, int4 = 0.2 }) do
         local model = Net()
         local before, layer, weight = model(IDS), model.blocks[1], model.blocks[1].weight
         assert.equal(model, grain.quantize(model, format))
         assert.is_true(off_by(before, model(IDS)) < most and off_by(weight, layer.weight) < most / 2)
         assert.is_true(rawequal(layer, model.blocks[1]))
         assert.is_true(rawequal(model.embed.weight_codes, model.head.weight_codes))
         assert.close(model.embed.weight:t(), model.head.weight, 0)
         assert.equal("blocks.1.bias head.bias", names(model:named_parameters()))
      end
   end)

   it("frees the old weights", function()
      collectgarbage()
      local start = grain.memory().live_bytes
      local layer = grain.quantize(chain.Linear(512, 512, { bias = false }), "int4")
      assert.is_true(grain.memory().live_bytes - start < 512 * 512 * 0.7)
      assert.same({ 512, 512 }, layer.weight.shape)
   end)

   it("prints the formats, which `embeddings` and `skip` choose", function()
      assert.equal(
         "Net  4,911 parameters\n  embed: Embedding(weight 21x40 int8)  840 parameters\n"
            .. "  blocks.1: Linear(weight 40x50 int4, bias 50)  2,050 parameters\n"
            .. "  blocks.2: Linear(weight 50x40)  2,000 parameters\n"
            .. "  head: Linear(weight 40x21 int8, bias 21)  861 parameters",
         tostring(grain.quantize(Net(), "int4", { skip = { "blocks.2" } }))
      )
      local summary = grain.quantize(Net(), "int8", { embeddings = "int4" }):summary(IDS)
      assert.matches("weight 40x21 int4 (tied)", summary, 1, true)
      assert.matches("4,911 parameters: 71 trainable, 4,840 frozen", summary, 1, true)
   end)

   it("makes a half-precision model float32, and `to` leaves its scales alone", function()
      local model = grain.quantize(Net():to("bfloat16"), "int8")
      local y = model(IDS)
      assert.same({ "float32", "float32" }, { y.dtype, model.head.bias.dtype })
      assert.equal("bfloat16", model:to("float16"):to("float32").head.weight_scales.dtype)
      assert.close(y, model(IDS), 1e-4)
   end)

   it("runs the same kernels under vmap, even for one row at a time", function()
      local model = grain.quantize(Net(), "int4")
      assert.close(model(IDS)[1], grain.vmap(model)(IDS[1]), 1e-6)
      assert.close(model(IDS), grain.vmap(grain.vmap(model))(IDS), 1e-6)
   end)

   it("clones, compiles and exports", function()
      local model, path = Net(), system.folder() .. "/net.h5"
      local compiled = grain.compile(function(ids)
         return model(ids):detach()
      end)
      compiled(IDS)
      local y = grain.quantize(model, "int4")(IDS)
      assert.close(y, model:clone()(IDS), 0)
      compiled(IDS)
      assert.close(y, compiled(IDS), 0)
      grain.export(model, grain.zeros(2, 2, { dtype = "int64" }), path, { dynamic = { { 1, 2 } } })
      assert.close(y, grain.import(path)(IDS), 0)
   end)

   it("changes a format, and is undone by dequantize or by a new weight", function()
      local model = grain.quantize(grain.quantize(Net(), "int8"), "int4")
      local y, weight = model(IDS), model.blocks[1].weight
      assert.matches("40x50 int4", tostring(model))
      model.blocks[2].weight = grain.parameter(model.blocks[2].weight)
      assert.is_nil(model.blocks[2].weight_codes)
      assert.close(weight, grain.dequantize(model).blocks[1].weight, 0)
      assert.equal(names(Net():named_parameters()), names(model:named_parameters()))
      assert.equal("", names(model:named_buffers()))
      assert.is_true(off_by(y, model(IDS)) < 0.02)
   end)

   it("names what it refuses, and then changes nothing", function()
      local model = Net()
      assert.raises('"int8"', grain.quantize, model, "int2")
      assert.raises("did you mean 'head'", grain.quantize, model, "int8", { skip = { "haed" } })
      assert.raises("has no Linear or Embedding", grain.quantize, chain.LayerNorm(3), "int8")
      model.blocks[2].weight:detach()[{ 3, 3 }] = 0 / 0
      assert.raises("quantize: blocks.2.weight: it holds NaN or infinity", grain.quantize, model, "int8")
      assert.equal("", names(model:named_buffers()))
      local layer = grain.quantize(chain.Linear(3, 2), "int8")
      assert.raises("call grain.dequantize first", layer.reset_parameters, layer)
      assert.raises("has 4 features", layer, grain.ones(4))
      assert.raises("assign grain.parameter", function()
         layer.weight = grain.ones(3, 2)
      end)
   end)
end)

describe("a file of a quantised model", function()
   for _, extension in ipairs({ "h5", "safetensors" }) do
      it("loads into any form of the model, as " .. extension, function()
         local model, path = Net(), system.folder() .. "/net." .. extension
         model:save(path)
         local from_floats, same, floats = grain.quantize(Net(), "int4"), grain.quantize(Net(), "int4"), Net()
         from_floats:load(path)
         local y = grain.quantize(model, "int4")(IDS)
         assert.close(y, from_floats(IDS), 0)
         model:save(path)
         same:load(path)
         assert.close(y, same(IDS), 0)
         floats:load(path)
         assert.close(grain.dequantize(model)(IDS), floats(IDS), 1e-5)
         local wider = grain.quantize(Net(), "int8")
         wider:load(path)
         assert.is_true(off_by(y, wider(IDS)) < 0.02)
      end)
   end

   it("is refused by a layer of other sizes, even within the padding", function()
      local bytes = grain.serialize(grain.quantize(chain.Linear(30, 5), "int8"))
      for _, layer in ipairs({ chain.Linear(31, 5), grain.quantize(chain.Linear(31, 5), "int8") }) do
         assert.raises("weight has shape 30x5 there but 31x5", grain.deserialize, bytes, { into = layer })
      end
   end)

   it("means what it meant when the format was fixed", function()
      -- The file has this layer in each format. Every block's weights are whole multiples of its scale.
      local inputs, outputs = grain.arange(35):view(-1, 1), grain.arange(18)
      for format, zero in pairs({ int8 = 128, int4 = 8 }) do
         local layer = grain.quantize(chain.Linear(35, 18, { bias = false }), format)
         layer:load("spec/chain/quantized1.h5", { name = format })
         local levels = (inputs % 32 * (outputs + 3)) % (2 * zero) - zero
         assert.close(levels * (outputs + 1) / 64, layer.weight, 0)
      end
   end)
end)

describe("LoRA on a quantised model", function()
   local function adapted(model)
      grain.seed(2)
      grain.lora(model, { rank = 2, targets = { "blocks.1", "blocks.2" } })
      grain.init.normal(model.blocks[1].lora.B, 0, 0.1)
      return model
   end

   it("has the gradients of the dequantised model, whichever comes first", function()
      local base = Net()
      local model = adapted(grain.quantize(base:clone(), "int4"))
      assert.close(model(IDS), grain.quantize(adapted(base), "int4")(IDS), 0)
      -- In float64 the inputs are not rounded, so the two must agree closely.
      local floats, x = grain.dequantize(model:clone()), grain.randn(3, 40, { dtype = "float64" })
      for _, net in ipairs({ model, floats }) do
         net:to("float64").head(net.blocks[2](net.blocks[1](x):tanh())):square():sum():backward()
      end
      for i, matrix in ipairs({ "A", "B" }) do
         assert.close(floats.blocks[i].lora[matrix].grad, model.blocks[i].lora[matrix].grad, 1e-10)
      end
   end)

   it("merges into float32 weights", function()
      local model = adapted(grain.quantize(Net(), "int4"))
      local y = model(IDS)
      assert.is_true(off_by(y, grain.merge_lora(model)(IDS)) < 0.02)
      assert.is_nil(model.blocks[1].weight_codes)
      assert.is_not_nil(model.head.weight_codes)
   end)

   it("trains whole layers in float32, and saves them with the adapters", function()
      local base, folder = grain.quantize(Net(), "int8"), system.folder()
      local model = grain.lora(base:clone(), { targets = { "blocks.1" }, train = { "head" } })
      assert.is_true(grain.quantize(model, "int8").head.weight.requires_grad)
      grain.init.normal(model.head.weight)
      grain.init.normal(model.blocks[1].lora.B)
      grain.models.save_adapter(model, folder)
      assert.close(model(IDS), grain.models.load_adapter(base, folder)(IDS), 0)
   end)
end)

describe("from_pretrained with `quantize`", function()
   local FAMILIES = "spec/models/families/"

   it("gives what quantising afterwards does", function()
      for _, name in ipairs({ "llama", "gpt2-untied", "bert-masked", "t5", "whisper", "vit-classes" }) do
         local model = grain.models.from_pretrained(FAMILIES .. name, { quantize = "int4" })
         local later = grain.quantize(grain.models.from_pretrained(FAMILIES .. name), "int4")
         assert.is_true(grain.serialize(later) == grain.serialize(model), name)
      end
   end)

   it("generates through a tied last layer, as the dequantised model scores", function()
      local model = grain.models.from_pretrained("spec/models/tiny", { quantize = "int8", dtype = "auto" })
      local ids = model:generate(IDS, { max_new_tokens = 4 })
      local logits = model(ids)
      assert.close(ids:narrow(2, 4, 4), logits:argmax(3):narrow(2, 3, 4), 0)
      assert.raises("call grain.dequantize first", model.save_pretrained, model, system.folder())
      assert.is_true(off_by(grain.dequantize(model)(ids), logits) < 0.03)
   end)

   it("names a weight that it cannot round", function()
      local model, folder = grain.models.from_pretrained(FAMILIES .. "llama"), system.folder()
      model.layers[2].mlp.up_proj.weight:detach()[{ 2, 3 }] = math.huge
      model:save_pretrained(folder)
      local message = "layers.1.mlp.up_proj.weight: it holds NaN or infinity"
      assert.raises(message, grain.models.from_pretrained, folder, { quantize = "int8" })
   end)

   it("leaves a new head in float32, to be trained", function()
      local stderr = io.stderr
      finally(function()
         rawset(io, "stderr", stderr)
      end)
      rawset(io, "stderr", io.tmpfile())
      local options = { quantize = "int8", task = "classification" }
      assert.is_true(
         grain.models.from_pretrained(FAMILIES .. "llama", options).classifier.weight.requires_grad
      )
   end)
end)
