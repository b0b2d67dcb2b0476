local cases = dofile("spec/optim/cases.lua")
local grain = require "grain"
local system = require "spec.support.system"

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
         local schedule = optim[case[1]](opt, type(case[2]) == "function" and case[2](optim, opt) or case[2])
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

   it("on a plateau wants progress below zero too", function()
      local plateaus = { min = { -3, -3, -3.0002, -3.0002 }, max = { -3, -3, -2.9998, -2.9998 } }
      for mode, measures in pairs(plateaus) do
         local opt = sgd()
         local plateau = optim.ReduceLROnPlateau(opt, mode, 0.1, 2)
         for _, measure in ipairs(measures) do
            plateau:step(measure)
         end
         assert.close(0.1, opt.lr)
      end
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

-- The lists of rates are PyTorch's.
describe("schedules on one optimizer", function()
   --- The rate now, and after each of some steps of all the schedules.
   local function rates(opt, steps, ...)
      local seen = { opt.lr }
      for step = 1, steps do
         for _, schedule in ipairs({ ... }) do
            schedule:step()
         end
         seen[step + 1] = opt.lr
      end
      return seen
   end

   local function halving(count)
      return 0.5 ^ count
   end

   it("follow one another", function()
      local opt = sgd()
      local warm, cosine = optim.LinearLR(opt, 0.1, 1, 3), optim.CosineAnnealingLR(opt, 4)
      assert.close({ 0.1, 0.4, 0.7, 1 }, rates(opt, 3, warm))
      assert.close({ 1, 0.853553, 0.5, 0.146447, 0, 0.146447, 0.5 }, rates(opt, 6, cosine), 1e-5)
      assert.close({ 1, 0.5 }, rates(opt, 1, optim.LambdaLR(opt, halving)))
   end)

   it("step together", function()
      local opt = sgd()
      local cosine, decay = optim.CosineAnnealingLR(opt, 4, 0.1), optim.ExponentialLR(opt, 0.5)
      assert.close({ 1, 0.434099, 0.147855, 0.057008, 0.05 }, rates(opt, 4, cosine, decay), 1e-5)
   end)

   it("leave a warm-up its start at 0", function()
      local opt = sgd()
      local warm = optim.LambdaLR(opt, function(count)
         return count / 2
      end)
      local cosine = optim.CosineAnnealingLR(opt, 2)
      assert.close({ 0, 0.5, 1, 1, 0.5, 0 }, { rates(opt, 2, warm), rates(opt, 2, cosine) })
   end)

   it("start a second cosine from the top, as PyTorch's SequentialLR does", function()
      local opt = sgd()
      local first, second = optim.CosineAnnealingLR(opt, 2), optim.CosineAnnealingLR(opt, 2)
      assert.close({ 1, 0.5, 0, 0, 0.5, 0 }, { rates(opt, 2, first), rates(opt, 2, second) })
      assert.close({ 1, 0.5, 0 }, rates(opt, 2, optim.CosineAnnealingLR(opt, 2)))
   end)

   it("share the initial rate through a file, until a rate is assigned", function()
      local path, opt, later = system.folder() .. "/opt.h5", sgd(), sgd({ lr = 7 })
      optim.StepLR(opt, 1):step()
      opt:save(path)
      later:load(path)
      assert.close({ 1, 0.5 }, rates(later, 1, optim.LambdaLR(later, halving)))
      later.lr = 4
      assert.close({ 4, 2 }, rates(later, 1, optim.LambdaLR(later, halving)))
   end)

   it("resume, even if they are made after the optimizer is loaded", function()
      local function make(opt)
         return { optim.LinearLR(opt, 0.1, 1, 4), optim.CosineAnnealingLR(opt, 9, { warmup = 3 }) }
      end
      local folder, opt, later = system.folder(), sgd(), sgd()
      local schedules = make(opt)
      rates(opt, 2, unpack(schedules))
      opt:save(folder .. "/opt.h5")
      grain.save(schedules, folder .. "/schedules.h5")
      later:load(folder .. "/opt.h5")
      local resumed = make(later)
      grain.load(folder .. "/schedules.h5", { into = resumed })
      assert.same(rates(opt, 6, unpack(schedules)), rates(later, 6, unpack(resumed)))
   end)

   it("resume a cosine from a file without the rates", function()
      local path, opt = system.folder() .. "/cosine.h5", sgd()
      local options = { T_max = 5, warmup = 1 }
      grain.save({
         kind = "CosineAnnealingLR",
         options = options,
         count = 2,
         memory = { length = 5, peaks = { 1, 1 } },
      }, path)
      local cosine = optim.CosineAnnealingLR(opt, options)
      grain.load(path, { into = cosine })
      assert.close({ 0.853553, 0.5 }, rates(opt, 1, cosine), 1e-5)
   end)
end)
