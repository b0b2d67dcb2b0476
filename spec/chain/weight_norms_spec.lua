local grain = require "grain"
local system = require "spec.support.system"

local chain = grain.chain

local function names_of(layer)
   local names = {}
   for name in layer:named_parameters() do
      names[#names + 1] = name
   end
   return names
end

describe("a normalised weight", function()
   before_each(function()
      grain.seed(1)
   end)

   it("serves a symbol", function()
      local plain, x = chain.Linear(3, 2), grain.randn(4, 3)
      local net = chain.weight_norm(plain:clone())(grain.symbol.variable("x"))
      assert.close(plain(x):totable(), net:bind("cpu", { x = x }):forward(), 1e-5)
   end)

   it("refuses a write that the next read would lose, but not one to a clone or a parameter", function()
      for _, normalise in ipairs({ chain.weight_norm, chain.spectral_norm }) do
         local layer = normalise(chain.Linear(3, 2))
         assert.raises("would be lost", grain.init.zeros, layer.weight)
         assert.raises("would be lost", grain.mul_, layer.weight, 2)
         assert.raises("would be lost", grain.zero_, layer.weight:detach()[1])
         local zero = grain.compile(grain.zero_)
         zero(layer.weight:detach():clone())
         assert.raises("would be lost", zero, layer.weight:detach())
         assert.equal(0, layer.weight:detach():clone():zero_():norm():item())
         assert.equal(0, grain.init.zeros(grain.parameter(layer.weight)):norm():item())
      end
   end)

   it(
      "starts unchanged under weight_norm, with a length for each output and the paper's gradients",
      function()
         local layer, x = chain.Linear(3, 2):to("float64"), grain.randn({ 4, 3 }, { dtype = "float64" })
         local weight, before = layer.weight, layer(x)
         local g = grain.grad(before:square():sum(), weight)
         chain.weight_norm(layer)
         assert.same({ "bias", "weight_g", "weight_v" }, names_of(layer))
         assert.close(before, layer(x), 1e-12)
         layer(x):square():sum():backward()
         local direction = weight / weight:norm(1, true)
         local along = (g * direction):sum(1, true)
         assert.close(along, layer.weight_g.grad, 1e-12)
         assert.close(g - along * direction, layer.weight_v.grad, 1e-12)
      end
   )

   it("has a largest singular value of 1 under spectral_norm, and keeps its estimate in eval mode", function()
      local layer = chain.spectral_norm(chain.ConvTranspose1d(2, 3, 2), { n_power_iterations = 50 })
      local matrix = layer.weight:transpose(1, 2):flatten(2)
      assert.near(1, grain.linalg.matrix_norm(matrix, 2):item(), 1e-5)
      local exact = layer.weight_orig
         / grain.linalg.matrix_norm(layer.weight_orig:transpose(1, 2):flatten(2), 2)
      local twice = layer.weight:sin():sum() + layer.weight:sin():sum()
      assert.close(
         grain.grad(2 * exact:sin():sum(), layer.weight_orig),
         grain.grad(twice, layer.weight_orig),
         1e-4
      )
      layer.weight_orig:detach():normal_()
      local u = layer.weight_u:clone()
      layer:eval()(grain.ones(1, 2, 3))
      assert.is_true(layer.weight_u:equal(u))
   end)

   for _, name in ipairs({ "weight_norm", "spectral_norm" }) do
      it("trains the same compiled, and is cloned, saved, reset and removed: " .. name, function()
         local layer, x = chain[name](chain.Linear(3, 2)), grain.randn(4, 3)
         local copy = layer:clone()
         for model, prepare in pairs({ [layer] = assert, [copy] = grain.compile }) do
            local opt = grain.optim.SGD(model, { lr = 0.1 })
            local step = prepare(function()
               opt:zero_grad()
               model(x):square():mean():backward()
               opt:step()
            end)
            for _ = 1, 3 do
               step()
            end
         end
         local trained = layer:eval()(x)
         assert.close(trained, copy:eval()(x), 1e-5)

         local path = system.folder() .. "/layer.safetensors"
         layer:save(path)
         assert.is_false(copy:reset_parameters().weight:allclose(layer.weight, { atol = 0.01 }))
         copy:load(path)
         assert.close(trained, copy(x), 0)

         assert.raises("'weight' is normalised", function()
            layer.weight = grain.parameter(grain.ones(3, 2))
         end)
         assert.raises("is normalised", grain.merge_lora, grain.lora(chain.Sequential({ copy })))
         assert.same({ "weight", "bias" }, names_of(chain.remove_weight_norm(layer)))
         assert.close(trained, layer(x), 0)
      end)
   end
end)
