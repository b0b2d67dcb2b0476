-- LoRA on a tiny Llama, against what PEFT did in peft/expected_values.py.

local grain = require "grain"
local printing = require "grain.core.printing"
local system = require "spec.support.system"
local training = require "spec.models.peft.training"

local expected = training.expected

describe("LoRA on a published model", function()
   it("gives PEFT's logits with PEFT's adapter", function()
      assert.close(expected.logits, training.model("trained")(expected.ids:narrow(1, 1, 2)), 1e-5)
   end)

   it("takes an adapter as a table of files", function()
      local files = {}
      for _, name in ipairs({ "adapter_config.json", "adapter_model.safetensors" }) do
         files[name] = system.read("spec/models/peft/trained/" .. name)
      end
      local model = grain.models.load_adapter(grain.models.from_pretrained("spec/models/peft/llama"), files)
      assert.close(expected.logits, model(expected.ids:narrow(1, 1, 2)), 1e-5)
   end)

   for name, changes in pairs({ eagerly = {}, compiled = { compile = true } }) do
      it("follows PEFT's losses " .. name, function()
         assert.close(expected.losses, (training.run(changes)), 1e-5)
      end)
   end

   it("has the same gradients when its blocks are recomputed", function()
      local gradients = {}
      for i, recomputes in ipairs({ false, true }) do
         local model = training.model("trained"):train()
         model.recompute = recomputes
         model:loss(expected.ids, { mask = expected.mask, labels = expected.labels }):backward()
         gradients[i] = model.layers[1].attn.q_proj.lora.A.grad
      end
      assert.close(gradients[1], gradients[2], 0)
   end)

   it("follows PEFT's losses with accumulation, which weights batches by their counted labels", function()
      assert.close(expected.losses, (training.run({ accumulate = 2 }, 2)), 1e-5)
   end)
end)

describe("the layers of a published model", function()
   local models, IDS = grain.models, expected.ids:narrow(1, 1, 2)

   local function llama(options)
      return models.from_pretrained(training.HERE .. "llama", options)
   end

   local function tied()
      grain.seed(1)
      local config = grain.data.read_json(training.HERE .. "llama/config.json")
      config.tie_word_embeddings = true
      return models.from_config(config):eval()
   end

   it("are named with numbers only where the two ways of counting cannot be confused", function()
      local model = llama()
      assert.raises(
         "'layers.1.mlp.up_proj' is ambiguous",
         grain.lora,
         model,
         { targets = { "layers.1.mlp.up_proj" } }
      )
      grain.lora(model, { targets = { "model.layers.1.mlp.up_proj", "layers.1.attn.q_proj" } })
      assert.is_nil(model.layers[1].mlp.up_proj.lora or model.layers[2].attn.q_proj.lora)
      assert.truthy(model.layers[2].mlp.up_proj.lora and model.layers[1].attn.q_proj.lora)
   end)

   it("gain an output layer if a tied one is adapted, or the embedding is trained", function()
      for _, options in ipairs({ { targets = { "lm_head" } }, { train = { "embed_tokens" } } }) do
         local model, folder = tied(), system.folder()
         local before = model(IDS)
         assert.close(before, grain.lora(model, options)(IDS), 1e-6)
         grain.init.normal(options.train and model.embed.weight or model.lm_head.lora.B)
         assert.close(tied().embed.weight:t(), model.lm_head.weight, 0)
         models.save_adapter(model, folder)
         assert.close(model(IDS), models.load_adapter(tied(), folder)(IDS), 0)
         grain.merge_lora(model):save_pretrained(folder)
         assert.close(model(IDS), models.from_pretrained(folder)(IDS), 1e-5)
      end
      local model = tied()
      assert.raises("unknown target 'x'", grain.lora, model, { targets = { "lm_head", "x" } })
      assert.is_true(model.lm_head == nil and model.config.tie_word_embeddings)
   end)

   it("are trained in full by default if they are a new head", function()
      local note = stub(printing, "note")
      finally(function()
         note:revert()
      end)
      for _, loading in ipairs({ {}, { quantize = "int8" } }) do
         loading.task = "classification"
         local model, folder, trained = grain.lora(llama(loading)), system.folder(), {}
         model(IDS):sum():backward()
         for path, parameter in pairs(model:parameter_table()) do
            trained[#trained + 1] = parameter.grad and not path:find("^layers.*%.lora%.") and path or nil
         end
         assert.same({ "classifier.weight" }, trained)
         models.save_adapter(model, folder)
         assert.same({ "score" }, grain.data.read_json(folder .. "/adapter_config.json").modules_to_save)
      end
      assert.equal(2, #note.calls) -- from_pretrained's, and none from lora
   end)

   it("are trained in full if they are a new head that a loaded adapter lacks", function()
      local note, folder = stub(printing, "note"), system.folder()
      finally(function()
         note:revert()
      end)
      models.save_adapter(grain.lora(llama()), folder)
      local model = models.load_adapter(llama({ task = "classification" }), folder)
      assert.is_true(model.classifier.weight.requires_grad)
      assert.is_false(model.embed.weight.requires_grad)
   end)

   it("include a new head in the adapter, even if it was left frozen", function()
      local note, folder = stub(printing, "note"), system.folder()
      finally(function()
         note:revert()
      end)
      local model = grain.lora(llama({ task = "classification" }), { targets = { "q_proj" }, train = {} })
      assert.is_false(model.classifier.weight.requires_grad)
      assert.equal("classifier", note.calls[#note.calls].vals[2])
      models.save_adapter(model, folder)
      assert.close(model(IDS), models.load_adapter(llama({ task = "classification" }), folder)(IDS), 0)
   end)
end)
