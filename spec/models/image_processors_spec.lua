local grain = require "grain"
local system = require "spec.support.system"

local data = grain.data

describe("transformers' image processors", function()
   local expected = grain.load("spec/models/image_processors.safetensors")
   local configs, image = data.read_json("spec/models/image_processors.json"), expected.image

   local function preprocessor(config, file, model)
      local folder = system.folder()
      data.write_json(folder .. "/" .. (file or "preprocessor_config.json"), config)
      data.write_json(folder .. "/config.json", { model_type = model })
      return grain.models.preprocessor(folder)
   end

   it("give Pillow's pixels", function()
      assert.equal(7, #configs)
      for i, config in ipairs(configs) do
         assert.close(expected[tostring(i)], preprocessor(config)(image), 1e-6)
      end
   end)

   it("are known by the model's type, and found inside processor_config.json", function()
      assert.close(expected["1"], preprocessor({ size = { 12, 9 } }, nil, "vit")(image), 1e-6)
      assert.close(
         expected["4"],
         preprocessor({ image_processor = configs[4] }, "processor_config.json")(image),
         1e-6
      )
   end)

   it("take files, batches, floats and grey images", function()
      local prepare, path = preprocessor(configs[5]), system.folder() .. "/a.png"
      data.write_image(image, path)
      assert.close(expected["5"], prepare(path), 1e-6)
      assert.close(expected["5"], prepare(grain.stack({ image, image }) / 255)[2], 1e-6)
      assert.close(expected["5"][1], prepare(image:narrow(1, 1, 1))[3], 1e-6)
   end)

   it("refuse by name what they cannot follow", function()
      for message, config in pairs({
         ["'resample' must be 2 (bilinear) or 3 (bicubic), not 1"] = { resample = 1 },
         ["'do_pad' must be false"] = { do_pad = true },
         ['size has "longest_edge"'] = { size = { shortest_edge = 8, longest_edge = 9 } },
         ["size must give whole numbers from 1 to 4096"] = { size = 1e9 },
         ['it is for "CLIPImageProcessor"'] = { image_processor_type = "CLIPImageProcessor" },
      }) do
         assert.raises(message, preprocessor, config, nil, "vit")
      end
   end)
end)
