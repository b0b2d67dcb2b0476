-- Muon and Adafactor, and what all the optimizers that are composed of ops share.

local cases = dofile("spec/optim/cases.lua")
local grain = require "grain"

local chain, optim = grain.chain, grain.optim

describe("ten steps on matrices follow PyTorch:", function()
   for _, case in ipairs(cases.matrices) do
      it(cases.expression(case), function()
         for dtype, tolerance in pairs({ float64 = 1e-11, float32 = 1e-5 }) do
            local counts, list = {}, {}
            for i, shape in ipairs(cases.MATRIX_SHAPES) do
               counts[i] = grain.ones(shape, { dtype = "float64" }):flatten():cumsum(1):view(shape)
               list[i] = grain.parameter(counts[i]:cos():to(dtype))
            end
            local opt, found = optim[case[1]](list, case[2]), {}
            for step = 1, 10 do
               for i, p in ipairs(list) do
                  p.grad = (step * counts[i]:square()):sin()
               end
               opt:step()
               for i, p in ipairs(list) do
                  found[i] = p:flatten()
               end
               assert.close(cases.reference(case)[step], grain.cat(found), tolerance)
            end
         end
      end)
   end
end)

local function new_model()
   grain.seed(1)
   return chain.Sequential({ chain.Linear(4, 6), grain.tanh, chain.Linear(6, 2) })
end

local function trained(make, wrap, dtype)
   local model = new_model():to(dtype or "float32")
   local opt, x = make(model), grain.randn(8, 4):to(dtype or "float32")
   local step = wrap(function()
      opt:zero_grad()
      model(x):square():mean():backward()
      opt:step()
   end)
   for _ = 1, 8 do
      step()
      opt.lr = opt.lr * 0.9
   end
   return model:flat_parameters(), opt
end

describe("an optimizer that is composed of ops", function()
   for _, name in ipairs({ "Muon", "Adafactor", "RAdam", "NAdam", "Lion" }) do
      it("compiles, and follows a change of rate: " .. name, function()
         local function make(model)
            return optim[name](model, { lr = 0.05, weight_decay = 0.1 })
         end
         local eager = trained(make, assert)
         assert.is_false(eager:allclose(new_model():flat_parameters()))
         assert.close(eager, (trained(make, grain.compile)), 0)
      end)
   end

   it("keeps a master copy of a half-precision matrix", function()
      local exact = trained(optim.Muon, assert)
      assert.close(exact, (trained(optim.Muon, assert, "float16")), 2e-3)
   end)

   it("keeps no more state than it needs", function()
      local layer = chain.Linear(200, 300)
      layer(grain.ones(1, 200)):sum():backward()
      for name, most in pairs({ Adafactor = 0.1, Muon = 1.1 }) do
         local opt = optim[name](layer)
         opt:step()
         assert.is_true(#grain.serialize(opt) < most * 4 * 200 * 300, name)
      end
   end)
end)

describe("Muon", function()
   it("is AdamW for a group that asks", function()
      local expected = trained(function(model)
         return optim.AdamW(model, { lr = 0.01, betas = { 0.9, 0.95 }, weight_decay = 0.1 })
      end, assert)
      local found = trained(function(model)
         return optim.Muon({ { params = model, adamw = true } }, { lr = 0.1 })
      end, assert)
      assert.close(expected, found, 1e-6)
   end)

   it("refuses to change what its state and its ops depend on", function()
      local _, opt = trained(optim.Muon, assert)
      assert.raises("'adamw' cannot change", function()
         opt.adamw = true
      end)
      local other = optim.Muon(new_model(), { ns_steps = 3 })
      assert.raises("'ns_steps' cannot change", grain.deserialize, grain.serialize(opt), { into = other })
      assert.raises(
         "'ns_coefficients' must be three numbers",
         optim.Muon,
         new_model(),
         { ns_coefficients = { 1 } }
      )
   end)
end)
