local cases = require "spec.models.pipeline_cases"
local grain = require "grain"
local support = require "spec.models.support"
local system = require "spec.support.system"

local function run(example, arguments)
   local output, status = system.run(("luajit examples/%s.lua %s"):format(example, arguments))
   assert.equal(0, status, output)
   return output
end

describe("the ResNet examples", function()
   local folder, model = system.folder(), nil
   setup(function()
      grain.seed(1)
      model = grain.models.ResNet(18, { num_classes = 7 })
      for _ = 1, 20 do -- gives the norms their statistics
         grain.no_grad(model, grain.randn(2, 3, 33, 33))
      end
      model:eval():save(folder .. "/model.safetensors")
      system.write(folder .. "/config.json", (support.RESNET_CONFIG:gsub("224, 224", "32, 32")))
   end)

   it("classify a photo", function()
      local photo = support.pattern(40, 50)
      grain.data.write_image(photo, folder .. "/photo.png")
      local chances = model(grain.models.preprocessor(folder)(photo):unsqueeze(1))[1]:softmax()
      local labels = system.write(folder .. "/labels", "a\nb\nc\nd\ne\nf\ng\n")
      assert.equal(
         ("%5.1f%%  %c\n"):format(100 * chances:max():item(), 97 + chances:argmax():item()),
         run("classify", ("%s/photo.png --model %s --top 1 --labels %s"):format(folder, folder, labels))
      )
   end)

   it("fine-tune the last layer alone", function()
      local photos, weights = system.folder(), folder .. "/tuned.h5"
      for channel, colour in ipairs({ "red", "green" }) do
         system.run(("mkdir %s/%s"):format(photos, colour))
         for i = 1, 20 do
            local image = grain.rand(3, 40, 30 + i) / 4
            image[channel]:add_(0.7)
            grain.data.write_image(image, ("%s/%s/%d.jpg"):format(photos, colour, i))
         end
      end
      local output =
         run("finetune_resnet", ("%s --model %s --epochs 8 --output %s"):format(photos, folder, weights))
      assert.matches("classes: green, red\n.*validation accuracy 1.000", output)
      local tuned = grain.models.ResNet(18, { num_classes = 2, init = 0 }):eval()
      tuned:load(weights)
      local x = grain.randn(1, 3, 32, 32)
      assert.close(model:features(x), tuned:features(x), 0)
   end)
end)

describe("the GPT-2 examples", function()
   it("fine-tune on a text, and then generate it", function()
      local folder, line = system.folder(), "Hello, world! two three four "
      local text, weights = system.write(folder .. "/text", line:rep(100)), folder .. "/tuned.h5"
      local settings = "%s --model %s --output %s --steps 400 --context 24 --lr 0.02"
      local output = run("finetune_gpt2", settings:format(text, support.TINY, weights))
      local after, before = output:match("validation loss ([%d.]+), from ([%d.]+)")
      assert.is_true(tonumber(after) < 0.5 and tonumber(before) > 5, output)
      settings = "'Hello, world!' --model %s --weights %s --tokens 16 --temperature 0.1"
      assert.matches("^" .. line, run("generate", settings:format(support.TINY, weights)))
   end)
end)

--- A WAV file of float32 samples at 16 kHz.
local function wav(samples)
   local ffi, size = require "ffi", 4 * samples:numel()
   local function words(...)
      return ffi.string(ffi.new("uint32_t[?]", select("#", ...), { ... }), 4 * select("#", ...))
   end
   local format = words(16, 0x10003, 16000, 64000, 0x200004)
   local body = ffi.string(ffi.new("float[?]", samples:numel(), samples:totable()), size)
   return "RIFF" .. words(36 + size) .. "WAVEfmt " .. format .. "data" .. words(size) .. body
end

describe("the examples of pipelines", function()
   it("search by meaning", function()
      local case, folder = cases.named("mean pooling"), cases.folder("mean pooling")
      local file = system.write(folder .. "/lines", table.concat(case.input, "\r\n\r\n"))
      local vectors = grain.tensor(case.expected)
      local scores, places = vectors:mv(vectors[3]):topk(2)
      assert.equal(
         ("1.000  Who?\n%.3f  %s\n"):format(scores:item(2), case.input[places:item(2) + 1]),
         run("semantic_search", ("%s who? --top 2 --model %s"):format(file, folder))
      )
   end)

   it("fine-tune a classifier on a CSV file", function()
      local folder = cases.folder("a plain encoder")
      local file =
         system.write(folder .. "/pets.csv", "text,label\n" .. ("a cat sat,meow\nthe big dog,woof\n"):rep(20))
      local arguments = "%s --model %s --output %s/tuned --lr 0.02 --epochs 10"
      assert.matches(
         "validation accuracy 1.000",
         run("finetune_classifier", arguments:format(file, folder, folder))
      )
      assert.equal("woof", grain.models.pipeline(folder .. "/tuned")("the big dog")[1].label)
   end)

   it("train an adapter on chats", function()
      local folder = cases.folder("chats")
      local line =
         '{"messages": [{"role": "user", "content": "who"}, {"role": "assistant", "content": "%s"}]}\n'
      local file = system.write(folder .. "/chats.jsonl", line:format("a big cat"))
      run(
         "lora_chat",
         ("%s --model %s --output %s/adapter --lr 0.05 --steps 40"):format(file, folder, folder)
      )
      assert.equal("a big cat", grain.models.pipeline(folder, { adapter = folder .. "/adapter" })("who"))
      system.write(file, line:format("a cat") .. '{"messages": [{"content": "who"}]}\n')
      local output = system.run(("luajit examples/lora_chat.lua %s --model %s"):format(file, folder))
      assert.matches("conversation 2: .*each a table with a role", output)
   end)

   it("write subtitles", function()
      local case, folder = cases.named("a long recording"), cases.folder("a long recording")
      local first, file = case.expected[1], system.write(folder .. "/sound.wav", wav(cases.input(case)))
      local subtitle = "1\n00:00:00,%03.0f --> 00:00:00,%03.0f\n%s\n\n2\n"
      subtitle = subtitle:format(1000 * first.start, 1000 * first.stop, first.text)
      assert.equal(subtitle, run("transcribe", file .. " --model " .. folder):sub(1, #subtitle))
   end)
end)
