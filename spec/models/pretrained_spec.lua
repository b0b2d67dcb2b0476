-- The published models, against transformers and timm. They come from the hub, through the usual cache.

local grain = require "grain"
local samples = require "spec.support.samples"
local support = require "spec.models.support"

local models, expected = grain.models, support.expected

local UNREACHABLE = { "could not reach", "HF_HUB_OFFLINE is set", "the hub has no", "this needs libcurl" }

--- Calls one of grain.models' functions, and skips the running spec if the hub is out of reach.
local function from_hub(fn, name)
   local ok, result = pcall(fn, name, { progress = false })
   for _, text in ipairs(ok and {} or UNREACHABLE) do
      if result:find(text, 1, true) then
         pending("needs the Hugging Face hub: " .. result)
      end
   end
   return assert(ok, result) and result
end

local function assert_within_a_thousandth(wanted, found)
   assert.same(wanted.shape, found.shape)
   assert.close(0, (wanted - found):abs():max():item(), 1e-3)
end

describe("distilgpt2 #hub", function()
   local NAME = "distilbert/distilgpt2"

   it("has the token ids of the tokenizers library", function()
      support.assert_tokens("distilgpt2", from_hub(models.tokenizer, NAME))
   end)

   it("has transformers' logits, and generates the same 50 tokens", function()
      local model = from_hub(models.from_pretrained, NAME)
      local ids = from_hub(models.tokenizer, NAME):encode("The history of the steam engine begins with")
      local logits = grain.no_grad(model, ids:unsqueeze(1))
      assert_within_a_thousandth(expected["distilgpt2.logits"], logits[{ 1, {}, { 1, -1, 29 } }])
      assert.same(
         expected["distilgpt2.greedy"][1]:totable(),
         model:generate(ids, { max_new_tokens = 50 }):totable()
      )
   end)
end)

for _, depth in ipairs({ 18, 50 }) do
   describe("ResNet-" .. depth .. " #hub", function()
      local function assert_logits(images)
         local name = ("timm/resnet%d.a1_in1k"):format(depth)
         local model, prepare = from_hub(models.from_pretrained, name), from_hub(models.preprocessor, name)
         for key, image in pairs(images) do
            local logits = grain.no_grad(model, prepare(image):unsqueeze(1))
            assert_within_a_thousandth(expected["resnet" .. depth .. "." .. key], logits[1])
         end
      end

      it("has timm's logits on patterns", function()
         assert_logits({ wide = support.pattern(301, 450), tall = support.pattern(190, 131) })
      end)

      samples.it("has timm's logits on photos", function()
         local photos = {}
         for _, file in ipairs({ "chelsea.png", "coffee.png", "rocket.jpg" }) do
            photos[file] = grain.data.read_image(samples.path("images/" .. file), { mode = "rgb" })
         end
         assert_logits(photos)
      end)
   end)
end
