local cases = dofile("spec/optim/cases.lua")
local grain = require "grain"

local chain, optim = grain.chain, grain.optim

--- The two parameters' shares of a vector, each repeated over `rows` rows.
local function halves(vector, rows, dtype)
   local wide = vector:to(dtype):unsqueeze(1):expand(rows, 5)
   return wide:narrow(2, 1, 3):contiguous():clone(), wide:narrow(2, 4, 2):contiguous():clone()
end

--- Takes the steps that expected_values.py describes, and returns the largest gap from PyTorch.
local function gap_from_torch(case, dtype, rows)
   local expected = cases.reference(case)
   expected = dtype:find("16") and expected:to(dtype):to("float64") or expected
   local a, b = halves(cases.reference("start"), rows, dtype)
   local list, groups, worst = { grain.parameter(a), grain.parameter(b) }, {}, grain.zeros({})
   for i, overrides in ipairs(case.groups or {}) do
      groups[i] = require("grain.core.check").merge(overrides, { params = list[i] })
   end
   local opt = optim[case[1]](case.groups and groups or list, case[2])
   for step = 1, 10 do
      list[1].grad, list[2].grad = halves(cases.reference("gradients")[step], rows, dtype)
      list[2].grad = step % 4 ~= 1 and list[2].grad or nil
      opt:step()
      worst = worst:maximum((grain.cat(list, 2):to("float64") - expected[step]):abs():max())
   end
   assert.equal(dtype, list[1].dtype)
   return worst:item()
end

local function scalar_with_gradient(value)
   local p = grain.parameter(grain.zeros(1))
   p.grad = grain.tensor({ value })
   return p
end

describe("#kernels ten steps follow PyTorch:", function()
   for _, case in ipairs(cases.optimizers) do
      it(cases.expression(case), function()
         assert.close(0, gap_from_torch(case, "float64", 1), 1e-12)
         assert.close(0, gap_from_torch(case, "float32", 1), 2e-6)
         assert.close(0, gap_from_torch(case, "float32", 12001), 2e-6)
         -- One unit in the last place of a value from 1 to 2.
         assert.close(0, gap_from_torch(case, "float16", 3), 2 ^ -10)
         assert.close(0, gap_from_torch(case, "bfloat16", 3), 2 ^ -7)
      end)
   end
end)

describe("an optimizer", function()
   it("#kernels with momentum moves by 0.1, then by 0.19", function()
      local p = scalar_with_gradient(1)
      local opt = optim.SGD({ p }, { lr = 0.1, momentum = 0.9 })
      opt:step()
      assert.close(-0.1, p)
      opt:step()
      assert.close(-0.29, p)
   end)

   it("#kernels stays finite when centered RMSprop meets a steady gradient", function()
      for _, dtype in ipairs({ "float32", "float64" }) do
         local p = grain.parameter(grain.zeros(100, { dtype = dtype }))
         local opt = optim.RMSprop({ p }, { centered = true, alpha = 0.3 })
         p.grad = grain.arange(1, 101) / 7
         for _ = 1, 60 do
            opt:step()
         end
         assert.is_true(p:max():item() < 0 and p:min():item() > -math.huge)
      end
   end)

   it("leaves alone a parameter without a gradient, even with weight decay", function()
      for _, name in ipairs({ "SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "RMSprop" }) do
         local used, unused = scalar_with_gradient(1), grain.parameter(grain.ones(2))
         optim[name]({ used, unused }, { weight_decay = 0.5 }):step()
         assert.is_true(used:item() < 0)
         assert.same({ 1, 1 }, unused:totable())
      end
   end)

   it("updates a parameter that is not contiguous", function()
      local p = grain.parameter(grain.zeros(3, 2):t())
      p.grad = grain.tensor({ { 1, 2, 3 }, { 4, 5, 6 } })
      optim.SGD(p, { lr = 1 }):step()
      assert.same({ { -1, -2, -3 }, { -4, -5, -6 } }, p:totable())
   end)

   it("scales a group's rate, and assigns the rate of groups that have none of their own", function()
      local a, b, c = scalar_with_gradient(1), scalar_with_gradient(1), scalar_with_gradient(1)
      local opt = optim.SGD(
         { { params = a }, { params = { b }, lr_scale = 0.1 }, { params = c, lr = 5 } },
         { lr = 1 }
      )
      opt:step()
      opt.lr = 2
      opt:step()
      assert.close({ -3, -0.3, -10 }, { a, b, c })
      opt:zero_grad()
      assert.same({}, { a.grad, b.grad, c.grad })
   end)

   it("calls a closure, with gradients on, and returns its loss", function()
      local p = grain.parameter(grain.tensor({ 3 }))
      local opt = optim.SGD(p, { lr = 0.25 })
      local loss = grain.no_grad(opt.step, opt, function()
         local square = (p * p):sum()
         square:backward()
         return square
      end)
      assert.close({ 9, 1.5 }, { loss, p })
   end)

   it("keeps state that was made in a scope", function()
      local p = scalar_with_gradient(1)
      local opt = grain.scope(optim.SGD, p, { lr = 0.1, momentum = 0.9 })
      grain.scope(opt.step, opt)
      grain.scope(opt.step, opt)
      assert.close(-0.29, p)
   end)

   it("raises if its model's parameters were replaced or converted", function()
      local model = chain.Sequential({ chain.Linear(2, 2) })
      local opt = optim.Adam(model)
      model(grain.ones(1, 2)):sum():backward()
      opt:step()
      model:to("float64")
      model(grain.ones(1, 2, { dtype = "float64" })):sum():backward()
      assert.raises("make the optimizer after changing the model", opt.step, opt)
      local layer = chain.Linear(2, 2)
      opt = optim.Adam(layer)
      layer.weight = grain.parameter(grain.ones(2, 2))
      assert.raises("Adam: the model's parameters were replaced", opt.step, opt)
   end)

   it("prints its options", function()
      local text = tostring(optim.Adadelta(chain.Linear(1, 1)))
      assert.equal("Adadelta(eps = 1e-06, lr = 1, rho = 0.9, weight_decay = 0)", text)
   end)

   it("shares no list with its caller, and is not what a copy of its table is", function()
      local opt, betas = optim.Adam(chain.Linear(1, 1)), { 0.5, 0.6 }
      opt.betas = betas
      betas[1], opt.betas[2] = 0, 0
      assert.same({ 0.5, 0.6 }, opt.betas)
      for _, object in ipairs({ opt, optim.StepLR(opt, 1) }) do
         local copy = setmetatable({}, getmetatable(object))
         assert.raises("this table only looks like", tostring, copy)
         assert.raises("this table only looks like", grain.serialize, copy)
      end
   end)

   it("explains bad input", function()
      local model = chain.Linear(2, 2)
      assert.raises(
         "unknown option 'centred' (did you mean 'centered'?)",
         optim.RMSprop,
         model,
         { centred = true }
      )
      assert.raises("'lr' must be a number of at least 0", optim.Adamax, model, { lr = -1 })
      assert.raises("nesterov needs a momentum", optim.SGD, model, { nesterov = true })
      assert.raises("in both group 1 and group 2", optim.SGD, { { params = model }, { params = model.bias } })
      assert.raises("does not require gradients", optim.SGD, { grain.ones(1) })
      assert.raises("there are no parameters", optim.SGD, {})
      assert.raises("unknown field 'rl'", function()
         optim.SGD(model).rl = 1
      end)
   end)
end)
