-- Averaged weights and sequences of schedules, alone and through a resumed `fit`.

local grain = require "grain"
local system = require "spec.support.system"

local chain, optim = grain.chain, grain.optim

describe("an averaged model", function()
   local function averaged(options, wrap, dtype)
      local model = chain.BatchNorm1d(1):to(dtype or "float32")
      local average = optim.AveragedModel(model, options)
      local update = wrap(function()
         average:update_parameters(model)
      end)
      for _, value in ipairs({ 8, 4, 0, 16 }) do
         model.weight:detach():fill_(value)
         model.running_mean:fill_(value)
         update()
      end
      return { average.module.weight, average.module.running_mean, average.n_averaged }
   end

   it("is the mean, or a moving average from the first weights, compiled or not", function()
      for _, wrap in ipairs({ assert, grain.compile }) do
         assert.close({ 7, 16, 4 }, averaged(nil, wrap))
         assert.close({ 7.9375, 7.9375, 4 }, averaged({ decay = 0.75, use_buffers = true }, wrap))
      end
   end)

   it("keeps the small updates of a half-precision model", function()
      assert.close(7.9996, averaged({ decay = 0.9999 }, assert, "bfloat16")[1], 1e-5)
   end)

   it("is called like its model, trains nothing, and refuses another model", function()
      local model, x = chain.Linear(2, 3), grain.randn(4, 2)
      local average = optim.AveragedModel(model)
      assert.close(model(x), average(x))
      assert.is_false(average(x).requires_grad)
      assert.raises(
         "differs from the one that is averaged, at 'weight'",
         average.update_parameters,
         average,
         chain.Linear(2, 4)
      )
      assert.raises("'decay' must be a number from 0 to 1", optim.AveragedModel, model, { decay = 2 })
   end)
end)

describe("a sequence of schedules", function()
   local function train(checkpoint, stop_at, milestone)
      grain.seed(1)
      local model, x = chain.Linear(3, 2), grain.randn(8, 3)
      local opt, average = optim.Muon(model, { lr = 0.1 }), optim.AveragedModel(model, { decay = 0.5 })
      local phases = { optim.LinearLR(opt, 0.1, 1, 3), optim.CosineAnnealingWarmRestarts(opt, 4) }
      grain.fit(model, {
         data = grain.data.loader({ x, x:narrow(2, 1, 2) }, { batch_size = 2, shuffle = true }),
         loss = grain.mse_loss,
         optimizer = opt,
         schedule = optim.SequentialLR(opt, phases, { milestone or 3 }),
         average = average,
         epochs = 3,
         checkpoint = checkpoint,
         progress = false,
         on_step = function(report)
            return report.step == stop_at and "stop"
         end,
      })
      return { model:flat_parameters(), average:flat_parameters(), average.n_averaged, opt.lr }
   end

   it("resumes in any phase, and so does the average", function()
      local expected = train()
      assert.close({ 12, 0.05 + 0.05 * math.cos(math.pi / 4) }, { expected[3], expected[4] })
      for _, stop_at in ipairs({ 2, 3, 6 }) do
         local path = system.folder() .. "/run.h5"
         train(path, stop_at)
         assert.raises("milestones", train, path, nil, 4)
         assert.close(expected, train(path), 0)
      end
   end)

   it("explains bad input", function()
      local opt, other = optim.SGD(chain.Linear(1, 1)), optim.SGD(chain.Linear(1, 1))
      local step = optim.StepLR(opt, 1)
      assert.raises("2 schedules need 1 milestones, not 2", optim.SequentialLR, opt, { step, step }, { 1, 2 })
      assert.raises("above the one before", optim.SequentialLR, opt, { step, step, step }, { 2, 2 })
      assert.raises(
         "schedule 1 was made for another optimizer",
         optim.SequentialLR,
         other,
         { step, step },
         { 1 }
      )
      assert.raises("needs a measure", optim.SequentialLR, opt, { step, optim.ReduceLROnPlateau(opt) }, { 1 })
   end)
end)
