local entries = require "grain.core.entries"
local grain = require "grain"
local support = require "spec.exchange.support"

local chain, contents, fixture = grain.chain, support.contents, support.fixture
local new_models = dofile("spec/exchange/models.lua")

describe("PyTorch's layout", function()
   local path, expected = support.scratch("model.safetensors"), grain.load(fixture("outputs.npz"))

   local function state_of(name)
      return grain.load(fixture(name .. ".safetensors"))
   end

   local function load_state(model, state, options)
      grain.save(state, path)
      return model:load(path, options)
   end

   for name, model in entries(new_models()) do
      it("gives PyTorch's outputs, and then its state_dict again: " .. name, function()
         model:load(fixture(name .. ".safetensors"))
         assert.close(expected[name .. ".y"], (model(expected[name .. ".x"])), 1e-5)
         model:save(path)
         assert.same(contents(state_of(name)), contents(grain.load(path)))
      end)
   end

   it("loads a tied pair from either name, still tied, but not from neither", function()
      for _, name in ipairs({ "embedding.weight", "head.weight" }) do
         local model = new_models().tied
         load_state(model, { [name] = state_of("tied")[name] })
         assert.close(expected["tied.y"], model(expected["tied.x"]), 1e-5)
         assert.equal(1, #model:parameters())
      end
      assert.raises("it lacks embedding.weight", load_state, new_models().tied, {})
   end)

   it("sees through torch.compile and DataParallel", function()
      local model = new_models().sequential
      model:load(fixture("wrapped.safetensors"))
      assert.close(expected["sequential.y"], model(expected["sequential.x"]), 1e-5)
   end)

   it("keeps a field that is named as a wrapper is, and never prefers a wrapped name", function()
      local model, one, two = grain.Chain(), grain.ones(1, 1), grain.full({ 1, 1 }, 2)
      model.module = chain.Linear(1, 1, { bias = false })
      load_state(model, { ["module.module._orig_mod.weight"] = two })
      assert.equal(2, model.module.weight:item())
      local state = { ["module.weight"] = one, ["module.module.weight"] = two }
      assert.same({ {}, { "module.module.weight" } }, { load_state(model, state, { strict = false }) })
      assert.equal(1, model.module.weight:item())
   end)

   it("writes a layer that is used twice under both names", function()
      local layer = chain.Linear(2, 2, { bias = false })
      chain.Sequential({ layer, layer }):save(path)
      local weight = contents(layer.weight:t())
      assert.same({ ["0.weight"] = weight, ["1.weight"] = weight }, contents(grain.load(path)))
   end)

   it("never takes PyTorch's position for grain's", function()
      local model =
         chain.Sequential({ chain.Linear(2, 2, { bias = false }), chain.Linear(2, 2, { bias = false }) })
      local state = { ["0.weight"] = grain.ones(2, 2), ["2.weight"] = grain.ones(2, 2) }
      local missing, unexpected = load_state(model, state, { strict = false })
      assert.same({ { "2.weight" }, { "2.weight (counting from 0)" } }, { missing, unexpected })
   end)

   it("takes attention's projections one by one too", function()
      local state, apart, model = state_of("attention"), {}, new_models().attention
      for _, field in ipairs({ "weight", "bias" }) do
         for i, name in ipairs({ "query", "key", "value" }) do
            apart[name .. "." .. field] = state["in_proj_" .. field]:narrow(1, 4 * i - 3, 4)
         end
         apart["output." .. field] = state["out_proj." .. field]
      end
      load_state(model, apart)
      assert.close(expected["attention.y"], model(expected["attention.x"]), 1e-5)
   end)

   it("refuses wrong shapes by name", function()
      local model, state = new_models().attention, state_of("attention")
      state["out_proj.weight"] = grain.ones(16)
      assert.raises("output.weight has shape 16 there", load_state, model, state)
      state.in_proj_bias = grain.ones(11)
      assert.raises("in_proj_bias does not divide into query, key and value", load_state, model, state)
   end)

   it("is a choice in any format", function()
      local model = new_models().sequential
      model:save(path, { layout = "grain" })
      assert.same(contents(model[4].weight), contents(grain.load(path)["4.weight"]))
      model:save(support.scratch("model.npz"), { layout = "torch" })
      assert.same(
         contents(model[4].weight:t()),
         contents(grain.load(support.scratch("model.npz"))["3.weight"])
      )
   end)
end)
