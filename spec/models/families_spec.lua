-- Each family against a tiny random model that transformers wrote and ran.

local agreement = require "spec.models.agreement"
local grain = require "grain"
local merge = require("grain.core.check").merge
local system = require "spec.support.system"

local FOLDER, models = "spec/models/families/", grain.models
local CASES = agreement.read(FOLDER .. "expected.safetensors")

for name, case in pairs(CASES) do
   describe("the tiny " .. name, function()
      local model
      setup(function()
         model = models.from_pretrained(FOLDER .. name)
      end)

      it("has transformers' output and loss on a padded batch, compiled or not", function()
         assert.close(0, agreement.gap(model, case), 1e-4)
         assert.close(0, agreement.gap(model, case, grain.compile(model)), 1e-4)
         if case.loss then
            assert.close(case.loss, agreement.loss(model, case), 1e-5)
         end
      end)

      it("is saved with the names and values that transformers gave it", function()
         local folder = system.folder()
         model:save_pretrained(folder)
         local original, saved =
            grain.load(FOLDER .. name .. "/model.safetensors"), grain.load(folder .. "/model.safetensors")
         for key, x in pairs(original) do
            assert(saved[key] and (saved[key]:equal(x) or key == "lm_head.bias"), key)
         end
         assert.close(0, agreement.gap(models.from_pretrained(folder), case), 1e-4)
      end)

      for search in pairs(case.greedy and agreement.SEARCHES or {}) do
         it("generates transformers' tokens: " .. search, function()
            assert.same(agreement.tokens(model, case, search, search == "greedy"))
         end)
      end
   end)
end

describe("a language model's loss", function()
   it("goes through the last layer itself if that has a hook or an adapter", function()
      local model, ids =
         models.from_pretrained(FOLDER .. "llama-3"), grain.tensor({ { 3, 1, 4, 5 } }):to("int64")
      local function check()
         local expected = grain.cross_entropy(model(ids)[{ 1, { 1, 3 } }], ids[{ 1, { 2, 4 } }])
         assert.close(expected, model:loss(ids, { labels = ids }), 1e-5)
      end
      local remove = model.lm_head:on_forward(function(_, _, logits)
         return 3 * logits
      end)
      check()
      remove()
      grain.lora(model, { targets = { "lm_head" } })
      grain.init.normal(model.lm_head.lora.B)
      check()
   end)
end)

describe("fine-tuning", function()
   for _, name in ipairs({ "bert-classes", "llama" }) do
      for _, wrap in ipairs({ "eager", "compiled" }) do
         it(("of %s, %s, follows transformers' losses for 20 steps"):format(name, wrap), function()
            local model, case, losses = models.from_pretrained(FOLDER .. name):train(), CASES[name], {}
            local optimizer = grain.optim.AdamW(model, { lr = 0.003 })
            local function step()
               optimizer:zero_grad()
               local loss = agreement.loss(model, case)
               loss:backward()
               optimizer:step()
               return loss
            end
            local run = wrap == "compiled" and grain.compile(step) or step
            for i = 1, 20 do
               losses[i] = run():item()
            end
            assert.close(case.losses:totable(), losses, 1e-4)
         end)
      end
   end
end)

describe("Whisper", function()
   it("decodes a recording of several windows as transformers does", function()
      local model, case = models.from_pretrained(FOLDER .. "whisper"), CASES.whisper
      assert.same(case.long_ids[1]:totable(), { unpack(model:generate(case.long)[1]:totable(), 4) })
      local segments = model:transcribe(case.long[1])
      assert.is_true(segments[#segments].stop > 0.6)
   end)

   it("stops for good when a callback says so, and gives each recording its own decoder_ids", function()
      local model, case, calls = models.from_pretrained(FOLDER .. "whisper"), CASES.whisper, 0
      model:generate(case.long, {
         on_token = function()
            calls = calls + 1
            return "stop"
         end,
      })
      assert.equal(1, calls)
      local starts = case.decoder_ids:narrow(2, 1, 2)
      local ids = model:generate(case.input, { decoder_ids = starts, max_new_tokens = 1 })
      assert.same({ { 3, 3 }, starts:totable() }, { ids.shape, ids:narrow(2, 1, 2):totable() })
   end)

   it("follows return_timestamps, and the forced tokens of an older model", function()
      local function opening(changes)
         local folder = system.folder()
         models.from_pretrained(FOLDER .. "whisper"):save_pretrained(folder)
         local settings = { decoder_start_token_id = 13, no_timestamps_token_id = 19 }
         grain.data.write_json(folder .. "/generation_config.json", merge(settings, changes))
         return models
            .from_pretrained(folder)
            :generate(CASES.whisper.input[1], { max_new_tokens = 1 })
            :totable()
      end
      local forced = { { 1, 15 }, { 2, 16 }, { 3, 19 } }
      assert.same({ 13, 15, 16, 19 }, { unpack(opening({ forced_decoder_ids = forced }), 1, 4) })
      assert.is_true(opening({ return_timestamps = true })[2] > 19)
   end)
end)
