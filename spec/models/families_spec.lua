-- Each family against a tiny random model that transformers wrote and ran.

local agreement = require "spec.models.agreement"
local grain = require "grain"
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
            assert(saved[key] and saved[key]:equal(x) or key == "lm_head.bias", key)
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
end)
