-- Published models on CUDA, against what transformers gave for them; and quantised weights.

local agreement = require "spec.models.agreement"
local entries = require "grain.core.entries"
local gpu = require "spec.support.gpu"
local grain = require "grain"

if not gpu.wanted then
   return
end

local FOLDER, models = "spec/models/families/", grain.models
local CASES = agreement.read(FOLDER .. "expected.safetensors")

local function load(name, options)
   local case = {}
   for field, x in entries(CASES[name]) do
      case[field] = x:to("cuda")
   end
   options = options or {}
   options.device = "cuda"
   return models.from_pretrained(FOLDER .. name, options), case
end

describe("on CUDA, the tiny", function()
   for _, name in ipairs({
      "bert-classes",
      "gpt2-untied",
      "llama",
      "mistral",
      "qwen3",
      "t5",
      "vit-classes",
      "whisper",
   }) do
      it(name .. " has transformers' output, loss and tokens", function()
         local model, case = load(name)
         assert.close(0, agreement.gap(model, case), 1e-4)
         if case.loss then
            assert.close(case.loss, agreement.loss(model, case), 1e-5)
         end
         if case.greedy then
            assert.same(agreement.tokens(model, case, "greedy", true))
         end
      end)
   end

   it("llama follows transformers' fine-tuning, compiled", function()
      local model, case = load("llama")
      local optimizer = grain.optim.AdamW(model:train(), { lr = 0.003 })
      local step = grain.compile(function()
         optimizer:zero_grad()
         local loss = agreement.loss(model, case)
         loss:backward()
         optimizer:step()
         return loss
      end)
      for i = 1, 4 do
         assert.close(case.losses[i], step(), 1e-4)
      end
   end)

   it("llama decodes in bfloat16 as one CUDA graph", function()
      local model, case = load("llama", { dtype = "bfloat16" })
      local ids, cache = case.input:narrow(1, 1, 1):narrow(2, 1, 5), model:new_cache(1, 8)
      local step = grain.compile(function(id)
         return model(id, { cache = cache })
      end)
      grain.no_grad(function()
         local logits = {}
         for i = 1, 5 do
            logits[i] = step(ids:narrow(2, i, 1))
         end
         gpu.assert_near({ load("llama")(ids) }, { grain.cat(logits, 2) }, 0.03)
      end)
      assert.matches("on cuda:0, as a CUDA graph", tostring(step), 1, true)
   end)
end)

for _, format in ipairs({ "int8", "int4" }) do
   describe("on CUDA, " .. format .. " weights", function()
      it("multiply and are looked up as their rounded values are, for few rows and for many", function()
         local function layers()
            grain.seed(1)
            local model =
               grain.chain.Sequential({ grain.chain.Embedding(21, 75), grain.chain.Linear(75, 37) })
            return grain.quantize(model, format, { embeddings = format })
         end
         local rounded, model = grain.dequantize(layers()):to("float64"), layers():to("cuda")
         for _, rows in ipairs({ 1, 3, 20 }) do
            local ids = grain.randint(0, 21, { rows })
            gpu.assert_near({ rounded(ids) }, { model(ids:to("cuda")) }, 1e-5)
         end
         assert.raises("index 21 at position 1", function()
            model(grain.tensor({ 21 }, { dtype = "int64", device = "cuda" })):sum():item()
         end)
      end)

      it("load, generate and take LoRA adapters", function()
         local model, case = load("llama", { quantize = format })
         local rounded = grain.dequantize(models.from_pretrained(FOLDER .. "llama", { quantize = format }))
         local prompt, options = grain.tensor({ 3, 7 }), { max_new_tokens = 5, eos_token_id = false }
         assert.same(
            rounded:generate(prompt, options):totable(),
            model:generate(prompt:to("cuda"), options):totable()
         )
         local gradients = {}
         for each, inputs in entries({ [rounded] = CASES.llama, [model] = case }) do
            grain.lora(each, { rank = 2, targets = { "v_proj" } })
            local adapter = each.layers[1].attn.v_proj.lora
            adapter.A:detach():fill_(0.1)
            gradients[each] = { grain.grad(agreement.loss(each, inputs), adapter.B) }
         end
         gpu.assert_near(gradients[rounded], gradients[model], 1e-4)
      end)
   end)
end
