local cases = dofile("spec/optim/cases.lua")
local grain = require "grain"

local optim = grain.optim

local function sgd(options)
   return optim.SGD(grain.chain.Linear(1, 1), options or { lr = 1 })
end

describe("a schedule", function()
   for _, case in ipairs(cases.schedules) do
      it("follows " .. cases.expression(case), function()
         local model = grain.chain.Linear(1, 1)
         local groups = { { params = model.weight }, { params = model.bias, lr = 0.4 } }
         local opt = optim[case.over or "SGD"](groups, { lr = 0.1, momentum = not case.over and 0.5 or nil })
         local schedule = optim[case[1]](opt, case[2])
         for step, expected in ipairs(cases.reference(case):totable()) do
            if step > 1 then
               schedule:step(cases.reference("measures")[step - 1])
            end
            assert.close(expected, { schedule:get_last_lr(), opt.momentum or opt.betas[1] }, 1e-12)
            assert.close(expected[1], opt.lr, 1e-12)
         end
      end)
   end

   it("changes the updates of every group, and keeps lr_scale", function()
      local a, b = grain.parameter(grain.zeros(1)), grain.parameter(grain.zeros(1))
      local opt = optim.SGD({ { params = a, lr_scale = 0.1 }, { params = b, lr = 4 } }, { lr = 1 })
      a.grad, b.grad = grain.ones(1), grain.ones(1)
      optim.ExponentialLR(opt, 0.5):step()
      opt:step()
      assert.close({ -0.05, -2 }, { a, b })
   end)

   it("takes its first options in order, and builds on an assigned rate", function()
      local opt = sgd()
      local schedule = optim.MultiStepLR(opt, { 1, 2 }, 0.5)
      schedule:step()
      opt.lr = opt.lr + 1
      schedule:step()
      assert.equal(0.75, opt.lr)
      assert.equal(
         "StepLR(gamma = 0.5, interval = epoch, step_size = 3)",
         tostring(optim.StepLR(opt, 3, { gamma = 0.5 }))
      )
   end)

   it("of one cycle changes nothing if its first rate would overflow", function()
      local opt = sgd({ momentum = 0.5 })
      assert.raises("max_lr / div_factor", optim.OneCycleLR, opt, 0.5, 10, { div_factor = 2 ^ -1074 })
      assert.equal(0.5, opt.momentum)
   end)

   it("of one cycle may be stepped after the last update, but not again", function()
      local opt = sgd()
      local schedule = optim.OneCycleLR(opt, 1, 4, { div_factor = 10, final_div_factor = 10 })
      for _ = 1, 4 do
         schedule:step()
      end
      assert.close(0.01, opt.lr, 1e-12)
      assert.raises("step 5 of a cycle of 4 steps", schedule.step, schedule)
   end)

   it("explains bad input", function()
      local plateau = optim.ReduceLROnPlateau(sgd())
      assert.raises("'measure' must be a number, such as the validation loss", plateau.step, plateau)
      assert.raises("'optimizer' must be an optimizer", optim.StepLR, {}, 1)
      assert.raises("'step_size' must be a whole number", optim.StepLR, sgd())
      assert.raises("'step_size' is given twice", optim.StepLR, sgd(), 1, { step_size = 1 })
      assert.raises("argument 3 is one too many", optim.ExponentialLR, sgd(), 1, 2)
      assert.raises("includes 'warmup'", optim.CosineAnnealingLR, sgd(), 5, { warmup = 5 })
      assert.raises("give 'total_steps'", optim.OneCycleLR, sgd(), 1)
      assert.raises("'max_lr' has 2 values for 1 groups", optim.OneCycleLR, sgd(), { 1, 2 }, 10)
      assert.raises(
         "an Adagrad has no momentum",
         optim.OneCycleLR,
         optim.Adagrad(grain.chain.Linear(1, 1)),
         1,
         10
      )
   end)
end)
