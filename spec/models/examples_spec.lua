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
