local grain = require "grain"
local support = require "spec.models.support"
local system = require "spec.support.system"

local models, CONFIG = grain.models, support.RESNET_CONFIG

local function folder_with(config)
   local folder = system.folder()
   system.write(folder .. "/config.json", config)
   return folder
end

describe("ResNet", function()
   it("has the published numbers of parameters", function()
      for depth, count in pairs({ [18] = 11689512, [34] = 21797672, [50] = 25557032, [20] = 272474 }) do
         assert.equal(count, models.ResNet(depth, { init = 0 }):flat_parameters():numel())
      end
      assert.raises("'depth' must be 18, 34", models.ResNet, 19)
   end)

   it("learns a batch of CIFAR's shape", function()
      grain.seed(1)
      local model, x, y = models.ResNet(20, { num_classes = 4 }), grain.randn(4, 3, 32, 32), grain.arange(4)
      local history = grain.fit(model, {
         data = grain.data.loader({ x, y }, { batch_size = 4 }),
         loss = grain.cross_entropy,
         optimizer = grain.optim.Adam(model),
         epochs = 20,
         progress = false,
      })
      assert.is_true(history[20].loss < history[1].loss / 4)
      assert.same({ 4, 64 }, model:features(x).shape)
   end)

   it("comes back from a folder that it was saved to", function()
      local model, folder, x =
         models.ResNet(18, { num_classes = 7 }), folder_with(CONFIG), grain.randn(2, 3, 64, 64)
      model(x) -- moves the running statistics
      model:eval():save(folder .. "/model.safetensors")
      assert.close(model(x), models.from_pretrained(folder)(x))
   end)

   it("refuses a variant", function()
      local pooled = folder_with((CONFIG:gsub("{", '{ "global_pool": "max",', 1)))
      assert.raises('sets global_pool to "max"', models.from_pretrained, pooled)
      assert.raises('describes "resnet18d"', models.from_pretrained, folder_with((CONFIG:gsub("18", "18d"))))
   end)
end)

describe("a preprocessor", function()
   it("gives what timm's transform does", function()
      local prepare, some = models.preprocessor(folder_with(CONFIG)), { {}, { 1, -1, 13 }, { 1, -1, 11 } }
      assert.close(support.expected["prepared.wide"], prepare(support.pattern(301, 450))[some])
      assert.close(support.expected["prepared.tall"], prepare(support.pattern(190, 131))[some])
   end)

   it("says what is wrong with config.json", function()
      assert.raises("'pretrained_cfg' must be a table, not nil", models.preprocessor, support.TINY)
      assert.raises(
         "'std' must be a list of three",
         models.preprocessor,
         folder_with((CONFIG:gsub("0.229", "0")))
      )
      assert.raises("a side above 4096", models.preprocessor, folder_with((CONFIG:gsub("0.95", "1e-9"))))
   end)
end)
