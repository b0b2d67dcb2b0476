-- LoRA adapters in PEFT's format, on a model of the script's own.

local grain = require "grain"
local merge = require("grain.core.check").merge
local system = require "spec.support.system"

local chain, models = grain.chain, grain.models

local PREFIX, X = "base_model.model.", grain.tensor({ { 1, -2, 0.5 } })

local Net = grain.Chain:extend("Net")

function Net:init()
   self.blocks = { { up = chain.Linear(3, 4) }, { up = chain.Linear(4, 4) } }
   self.norm, self.head = chain.BatchNorm(4), chain.Linear(4, 2)
end

function Net:forward(x)
   return self.head(self.norm(self.blocks[2].up(self.blocks[1].up(x))))
end

local function net()
   grain.seed(1)
   return Net():eval()
end

local A, B = grain.arange(6):reshape(2, 3) / 10, grain.arange(8):reshape(4, 2) / 10

--- A folder with an adapter of rank 2 for the first layer. A tensor that is false is left out.
local function folder_with(config, tensors)
   local folder, named = system.folder(), {}
   for name, x in
      pairs(merge({ ["blocks.1.up.lora_A.weight"] = A, ["blocks.1.up.lora_B.weight"] = B }, tensors))
   do
      named[PREFIX .. name] = x or nil
   end
   require("grain.models.weight_files").save(folder .. "/adapter_model.safetensors", named)
   grain.data.write_json(
      folder .. "/adapter_config.json",
      merge({ peft_type = "LORA", r = 2, lora_alpha = 3, target_modules = { "up" } }, config)
   )
   return folder
end

describe("load_adapter", function()
   it("does work in proportion to the layers, though the config names each of them", function()
      --- How many hundreds of Lua's instructions the load takes.
      local function work(count)
         local layers, folder, hundreds = {}, system.folder(), 0
         for i = 1, count do
            layers[i] = chain.Linear(1, 1)
         end
         local model = chain.Sequential(layers)
         models.save_adapter(grain.lora(model:clone(), { rank = 1 }), folder)
         jit.off() -- compiled code runs no hooks
         jit.flush()
         debug.sethook(function()
            hundreds = hundreds + 1
         end, "", 100)
         models.load_adapter(model, folder)
         debug.sethook()
         return hundreds
      end
      finally(jit.status() and jit.on or jit.off)
      local few, many = work(40), work(400)
      assert.is_true(many < 11 * few, many / few)
   end)

   it("scales as the config says", function()
      local plain, update = net().blocks[1].up(X), X:matmul(A:t()):matmul(B:t())
      for scale, config in pairs({
         [3 / 2] = { use_dora = false, loftq_config = {}, layers_to_transform = { 1 } },
         [3 / math.sqrt(2)] = { use_rslora = true, target_modules = ".*up" },
         [5 / 2] = {
            r = 7,
            rank_pattern = { ["1\\.up"] = 2 },
            alpha_pattern = { ["^blocks.1.up"] = 5, ["^up"] = 1 },
         },
      }) do
         assert.close(
            plain + scale * update,
            models.load_adapter(net(), folder_with(config)).blocks[1].up(X),
            1e-6
         )
      end
   end)

   it("takes half-precision adapters as float32, and biases", function()
      local tensors =
         { ["blocks.1.up.lora_A.weight"] = A:to("float16"), ["blocks.1.up.base_layer.bias"] = grain.ones(4) }
      local layer = models.load_adapter(net(), folder_with({ bias = "lora_only" }, tensors)).blocks[1].up
      assert.same({ "float32", { 1, 1, 1, 1 } }, { layer.lora.A.dtype, layer.bias:totable() })
      assert.same(
         { true, true, false },
         { layer.lora.A.requires_grad, layer.bias.requires_grad, layer.weight.requires_grad }
      )
   end)

   it("names what it cannot follow, and then changes nothing", function()
      local model = net()
      local before = tostring(model) .. model:summary() .. tostring(model(X))
      for message, case in pairs({
         ["sets use_dora, which"] = { { use_dora = true } },
         ["sets some_later_setting, which"] = { { some_later_setting = { 1 } } },
         ["'peft_type' must be"] = { { peft_type = "IA3" } },
         ["'init_lora_weights' must be"] = { { init_lora_weights = "pissa" } },
         ["'r' must be a whole number"] = { { r = 0 } },
         ["has shape 2x3, but this model and the config call for 1000000000000x3"] = { { r = 1e12 } },
         ['alpha_pattern has the pattern ".*up"'] = { { alpha_pattern = { [".*up"] = 1 } } },
         ["alpha_pattern has several values"] = { { alpha_pattern = { up = 1, ["1.up"] = 2 } } },
         ["which target_modules leaves out"] = { { target_modules = { "head" } } },
         ["which exclude_modules leaves out"] = { { exclude_modules = { "1.up" } } },
         ["which layers_to_transform leaves out"] = { { layers_to_transform = 11 } },
         ["lacks head.weight"] = { { modules_to_save = { "head", "score" } } },
         ["lacks blocks.1.up.lora_B.weight"] = { {}, { ["blocks.1.up.lora_B.weight"] = false } },
         ["other.lora_A.weight, which has no place"] = {
            {},
            { ["head.bias"] = grain.ones(2), ["other.lora_A.weight"] = A },
         },
         ["norm, which is a BatchNorm"] = { {}, { ["norm.lora_A.weight"] = A } },
         ["grain adapts only Linear layers"] = { {}, { ["embed.lora_embedding_A"] = A } },
      }) do
         assert.raises(message, models.load_adapter, model, folder_with(case[1], case[2]))
      end
      assert.raises("has no adapter_config.json", models.load_adapter, model, system.folder())
      assert.equal(before, tostring(model) .. model:summary() .. tostring(model(X)))
      assert.raises("already has adapters", models.load_adapter, grain.lora(model), folder_with())
   end)
end)

describe("save_adapter", function()
   it("keeps all that was trained, through loading and saving again", function()
      local model = grain.lora(net(), { rank = 2, use_rslora = true, targets = { "up" }, train = { "norm" } })
      model.head.weight.requires_grad, model.blocks[1].up.bias.requires_grad = true, true
      grain.fit(model, {
         data = grain.data.loader({ grain.randn(4, 3), grain.randn(4, 2) }, { batch_size = 4 }),
         loss = grain.mse_loss,
         optimizer = grain.optim.SGD(model, { lr = 0.1 }),
         max_steps = 2,
         progress = false,
      })
      local expected, folder = model:eval()(X), system.folder() .. "/new"
      for _ = 1, 2 do
         models.save_adapter(model, folder)
         model = models.load_adapter(net(), folder)
         assert.close(expected, model(X), 0)
      end
      local config = grain.data.read_json(folder .. "/adapter_config.json")
      assert.same(
         { { "blocks.1.up", "blocks.2.up" }, { "norm" } },
         { config.target_modules, config.modules_to_save }
      )
      assert.raises("the model has no adapters", models.save_adapter, net(), folder)
      assert.raises("a bare Linear", models.save_adapter, grain.lora(chain.Linear(1, 1)), folder)
   end)
end)
