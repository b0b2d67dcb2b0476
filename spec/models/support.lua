-- What the specs of grain.models share. expected_values.py writes the expected values, and tiny/.

local assert = require "luassert"
local grain = require "grain"
local system = require "spec.support.system"

local support = { TINY = "spec/models/tiny", expected = grain.load("spec/models/expected.safetensors") }

support.RESNET_CONFIG = [[{ "architecture": "resnet18", "num_classes": 7, "pretrained_cfg": {
   "input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95,
   "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225] } }]]

local TEXTS = grain.data.read_json("spec/models/texts.json")

--- Checks a tokenizer on accents, emoji, CJK, runs of white space and the rest of texts.json.
function support.assert_tokens(name, tokenizer)
   assert.equal(12, #TEXTS)
   for i, text in ipairs(TEXTS) do
      local ids = tokenizer:encode(text)
      assert.same(support.expected[name .. ".ids" .. i]:totable(), ids:totable(), text)
      assert.equal(text, tokenizer:decode(ids))
   end
end

--- A new copy of tiny/. Each change is false to leave a file out, or the text to find in it and put there.
function support.tiny_with(changes)
   local folder = system.folder()
   for _, name in ipairs(system.list(support.TINY)) do
      local content, change = system.read(support.TINY .. "/" .. name), changes[name]
      if change then
         local first, last = content:find(change[1], 1, true)
         assert(first, "the file has no " .. change[1])
         content = content:sub(1, first - 1) .. change[2] .. content:sub(last + 1)
      end
      if change ~= false then
         system.write(folder .. "/" .. name, content)
      end
   end
   return folder
end

--- The picture that expected_values.py makes too.
function support.pattern(height, width)
   local y = grain.arange(height, { dtype = "float64" }):view(-1, 1)
   local x = grain.arange(width, { dtype = "float64" })
   local rings, curves = ((x * x + y * y) / 97):floor() % 256, (x * y / 13):floor() % 256
   local squares = ((x / 24):floor() + (y / 40):floor()) % 2 * 255
   return grain.stack({ rings, curves, squares }):to("uint8")
end

return support
