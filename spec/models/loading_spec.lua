local agreement = require "spec.models.agreement"
local grain = require "grain"
local native = require "grain.ffi.native"
local system = require "spec.support.system"

local FOLDER, models = "spec/models/families/", grain.models
local CASES = agreement.read(FOLDER .. "expected.safetensors")

--- A copy of a tiny model, after `change(config, tensors)`.
local function changed(name, change)
   local folder, config = system.folder(), grain.data.read_json(FOLDER .. name .. "/config.json")
   local tensors = grain.load(FOLDER .. name .. "/model.safetensors")
   change(config, tensors)
   grain.data.write_json(folder .. "/config.json", config)
   grain.save(tensors, folder .. "/model.safetensors")
   return folder
end

describe("from_pretrained", function()
   it("reports a new head, keeps the body, and saves the labels", function()
      local folder = system.folder()
      local code = [[
         local options = { task = "classification", labels = { "a", "b", "c", "d" } }
         grain.models.from_pretrained(%q, options):save_pretrained(%q)]]
      local output = system.run(system.lua(code:format(FOLDER .. "bert", folder)))
      assert.matches("has no trained classifier.weight, classifier.bias for this task", output)
      local model = models.from_pretrained(folder)
      assert.same({ "a", "b", "c", "d" }, model.labels)
      assert.is_true(model.classifier.weight:std():item() > 0.005)
      assert.close(0, agreement.gap(models.from_pretrained(folder, { task = "base" }), CASES.bert), 1e-4)
   end)

   it("starts a new head's bias at zero, and saves no labels of the head that it replaced", function()
      local folder = system.folder()
      local code = [[
         for _ = 1, 50 do grain.full(20, 7) end -- leaves used memory to be handed out again
         collectgarbage()
         print("largest", grain.models.from_pretrained(%q, { task = "masked_lm" }).lm_bias:abs():max():item())
         grain.models.from_pretrained(%q, { task = "question_answering" }):save_pretrained(%q)]]
      local output = system.run(system.lua(code:format(FOLDER .. "bert", FOLDER .. "bert-classes", folder)))
      assert.matches("largest\t0\n", output)
      assert.is_nil(grain.data.read_json(folder .. "/config.json").id2label)
   end)

   it("gives zeros for the padding of hidden states, packed or not", function()
      local model, case = models.from_pretrained(FOLDER .. "bert"), CASES.bert
      for _, call in ipairs({ model, grain.compile(model) }) do
         assert.is_false(call(case.input, { mask = case.mask })[case.mask:eq(0)]:any():item())
      end
   end)

   it("builds a model in its dtype", function()
      for _, name in ipairs({ "llama", "t5", "whisper", "vit-classes" }) do
         local model = models.from_pretrained(FOLDER .. name, { dtype = "bfloat16" })
         for _, parameter in ipairs(model:parameters()) do
            assert.equal("bfloat16", parameter.dtype)
         end
         assert.close(CASES[name].loss, agreement.loss(model, CASES[name]), 0.03)
      end
   end)

   it("uses a last layer that differs from the embedding, whatever the config says", function()
      local folder = changed("gpt2-untied", function(config)
         config.tie_word_embeddings = nil
      end)
      assert.close(0, agreement.gap(models.from_pretrained(folder), CASES["gpt2-untied"]), 1e-4)
   end)

   it("reads the older names of weights and of RoPE's settings", function()
      local bert = changed("bert", function(_, tensors)
         tensors["embeddings.LayerNorm.gamma"], tensors["embeddings.LayerNorm.weight"] =
            tensors["embeddings.LayerNorm.weight"], nil
         tensors["embeddings.position_ids"] = grain.arange(14)
      end)
      assert.close(0, agreement.gap(models.from_pretrained(bert), CASES.bert), 1e-4)
      local llama = changed("llama-linear", function(config)
         config.rope_theta, config.rope_scaling, config.rope_parameters =
            100, { type = "linear", factor = 3 }, nil
      end)
      assert.close(0, agreement.gap(models.from_pretrained(llama), CASES["llama-linear"]), 1e-4)
   end)

   it("lets the caller change RoPE in either spelling, whichever the file has", function()
      local linear = { rope_type = "linear", factor = 3 }
      for _, case in ipairs({
         { { rope_parameters = { rope_theta = 100 } }, { rope_scaling = linear } },
         { { rope_parameters = { rope_type = "linear", factor = 3, rope_theta = 7 } }, { rope_theta = 100 } },
         {
            { rope_theta = 100, rope_scaling = { type = "dynamic", factor = 2 } },
            { rope_parameters = linear },
         },
      }) do
         local folder = changed("llama-linear", function(config)
            config.rope_theta, config.rope_scaling, config.rope_parameters =
               case[1].rope_theta, case[1].rope_scaling, case[1].rope_parameters
         end)
         models.from_pretrained(folder, { config = case[2] }):save_pretrained(folder)
         assert.close(0, agreement.gap(models.from_pretrained(folder), CASES["llama-linear"]), 1e-4)
      end
   end)

   it("has transformers' defaults for the end token and for a tagger's head", function()
      local folder = changed("llama", function(config)
         config.eos_token_id = nil
      end)
      local model = models.from_pretrained(folder)
      assert.equal(2, model.config.eos_token_id)
      for _, ends in ipairs({ { 2, 5 }, false }) do
         model.config.eos_token_id = ends or nil
         model:save_pretrained(folder)
         assert.same(ends or nil, models.from_pretrained(folder).config.eos_token_id)
      end
      local config = grain.data.read_json(FOLDER .. "llama/config.json")
      config.hidden_dropout, config.token_classification_bias = 0.25, false
      local tagger = models.from_config(config, { task = "token_classification" })
      assert.same({ 0.25 }, { tagger.head_drop.p, tagger.classifier.bias })
   end)

   it("gives a window to only those of Mistral's layers that layer_types names", function()
      for name, kind in pairs({ llama = "full_attention", mistral = "sliding_attention" }) do
         local folder = changed(name, function(config)
            config.model_type, config.architectures = "mistral", { "MistralForCausalLM" }
            config.sliding_window, config.layer_types = 3, { kind, kind }
         end)
         assert.close(0, agreement.gap(models.from_pretrained(folder), CASES[name]), 1e-4)
      end
   end)

   it("tells an adapter's folder from a model's", function()
      for _, load in ipairs({ models.from_pretrained, models.pipeline }) do
         assert.raises("holds a LoRA adapter, not a model", load, "spec/models/peft/trained")
      end
   end)

   it("follows a setting under transformers' other name for it", function()
      local folder = changed("gpt2-untied", function(config)
         config.num_attention_heads, config.n_head = config.n_head, 1
      end)
      assert.close(0, agreement.gap(models.from_pretrained(folder), CASES["gpt2-untied"]), 1e-4)
   end)

   it("names what is wrong with a folder", function()
      for text, case in pairs({
         ['sets position_embedding_type to "relative_key"'] = {
            "bert",
            position_embedding_type = "relative_key",
         },
         ["sets quantization_config to a table"] = { "llama", quantization_config = { bits = 4 } },
         ["sets per_layer_config to"] = { "llama", per_layer_config = { ["0"] = { hidden_act = "relu" } } },
         ["sets transformers_weights to"] = { "llama", transformers_weights = "other.safetensors" },
         ["sets is_causal to false"] = { "gpt2-untied", is_causal = false },
         ["sets is_causal to true"] = { "bert", is_causal = true },
         ["'layer_types' describes 1 of the 2 layers"] = { "qwen2", layer_types = { "full_attention" } },
         ["'rope_type' must be one of"] = { "llama", rope_parameters = { rope_type = "other" } },
         ["needs 'factor'"] = { "llama", rope_parameters = { rope_type = "linear" } },
         ["2 heads do not divide among 3"] = { "llama", num_key_value_heads = 3 },
         ["lacks \"BertForMultipleChoice\"; give 'task'"] = {
            "bert",
            architectures = { "BertForMultipleChoice" },
         },
         ["lacks cls.predictions"] = { "bert", architectures = { "BertForMaskedLM" } },
         ["lacks layers.2."] = { "llama", num_hidden_layers = 3 },
         ["has layers.1."] = { "llama", num_hidden_layers = 1 },
         ["there but 1000000000x8"] = { "t5", d_ff = 1e9 },
         ["'architectures' must be a list of names"] = { "t5", architectures = true },
         ["must count from 0"] = { "bert-classes", id2label = { ["1"] = "a" } },
      }) do
         local folder = changed(table.remove(case), function(config)
            for key, value in pairs(case) do
               config[key] = value
            end
         end)
         assert.raises(text, models.from_pretrained, folder)
      end
      assert.raises(
         'lacks the task "seq2seq"',
         models.from_pretrained,
         FOLDER .. "bert",
         { task = "seq2seq" }
      )
   end)
end)

describe("a published model", function()
   it("has the same gradients when it recomputes its blocks", function()
      local gradients = {}
      for i, recompute in ipairs({ false, true }) do
         local model = models.from_pretrained(FOLDER .. "llama"):train()
         model.recompute = recompute
         agreement.loss(model, CASES.llama):backward()
         gradients[i] = model:flat_gradients()
      end
      assert.close(gradients[1], gradients[2])
   end)

   it("exports with a free batch and length, mask and all", function()
      local model, case, path =
         models.from_pretrained(FOLDER .. "qwen3"), CASES.qwen3, system.folder() .. "/m.h5"
      local function call(ids, mask)
         return model(ids, { mask = mask })
      end
      grain.export(
         call,
         { grain.ones({ 1, 2 }, { dtype = "int64" }), grain.ones({ 1, 2 }, { dtype = "int64" }) },
         path,
         { dynamic = { { 1, 2 }, { 1, 2 } } }
      )
      assert.close(case.output[1], grain.import(path)(case.input, case.mask)[1], 1e-4)
   end)

   it("says how to make a batch of one text", function()
      assert.raises("pass ids:unsqueeze(1)", models.from_pretrained(FOLDER .. "bert"), CASES.bert.input[1])
   end)

   it("is saved with the counters that transformers expects of a batch norm", function()
      local folder, resnet = system.folder(), models.ResNet(18, { num_classes = 1 })
      for stage = 1, 4 do
         resnet["layer" .. stage] = grain.chain.Identity() -- to keep the file small
      end
      resnet:save_pretrained(folder)
      assert.equal(0, grain.load(folder .. "/model.safetensors")["bn1.num_batches_tracked"]:item())
   end)

   it("is not left with the generation settings of a model that the folder held before", function()
      local folder = system.folder()
      models.from_pretrained(FOLDER .. "llama"):save_pretrained(folder)
      models.GPT2({ vocab_size = 9, n_embd = 2, n_layer = 1, n_head = 1 }):save_pretrained(folder)
      assert.same({ "config.json", "model.safetensors" }, system.list(folder))
   end)

   it("is not saved without its adapters", function()
      local model = grain.lora(models.from_pretrained(FOLDER .. "llama"), { targets = { "q_proj" } })
      assert.raises("has LoRA adapters", model.save_pretrained, model, system.folder())
   end)
end)

describe("small models that are loaded and dropped", function()
   it("do not pile up", function()
      local folder, most = system.folder(), 0
      models.GPT2({ vocab_size = 2 ^ 17, n_embd = 16, n_layer = 1, n_head = 1 }):save_pretrained(folder)
      local before = grain.memory().live_bytes
      collectgarbage("stop")
      finally(function()
         collectgarbage("restart")
      end)
      for _ = 1, 8 do -- 8 MB each
         models.from_pretrained(folder)
         most = math.max(most, native.memory().live_bytes - before)
      end
      assert.is_true(most <= 32 * 2 ^ 20, most)
   end)
end)
