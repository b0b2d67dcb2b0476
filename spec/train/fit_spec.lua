local grain = require "grain"
local merge = require("grain.core.check").merge
local plans = require "grain.ffi.plans"
local system = require "spec.support.system"

local chain, loader, optim, tensor = grain.chain, grain.data.loader, grain.optim, grain.tensor

local x = tensor({ { 1, 0 }, { 0, 2 }, { 1, 1 }, { -1, 1 }, { 2, 0.5 }, { 0.5, -1 }, { -2, 0 } })
local y = x:matmul(tensor({ { 3 }, { -1 } })) + 0.5

local function linear()
   grain.seed(1)
   return chain.Linear(2, 1)
end

--- Fits a line in batches of 2, 2, 2 and 1. The options may be a function of the optimizer and the model.
local function fit(options, model)
   model = model or linear()
   local opt = optim.SGD(model, { lr = 0.1 })
   options = type(options) == "function" and options(opt, model) or options
   local defaults = { data = loader({ x, y }, { batch_size = 2 }), optimizer = opt, progress = false }
   defaults.loss = not options.step and grain.mse_loss or nil
   return grain.fit(model, merge(defaults, options)), model
end

--- One field of every report to on_step.
local function reported(field, options)
   local values = {}
   fit(function(opt)
      return merge(options(opt), {
         on_step = function(report)
            values[#values + 1] = report[field]
         end,
      })
   end)
   return values
end

--- A metric that gives these values in turn, once for each epoch of one batch.
local function scripted(values)
   return function()
      return table.remove(values, 1)
   end
end

local whole = loader({ x, y }, { batch_size = 7 })

describe("fit", function()
   it("does what a loop by hand does, and averages per sample", function()
      local history, model = fit({ epochs = 2, validation = whole, clip_norm = 2 })
      local twin, total = linear(), 0
      local opt = optim.SGD(twin, { lr = 0.1 })
      for _ = 1, 2 do
         total = 0
         for inputs, targets in loader({ x, y }, { batch_size = 2 }):batches() do
            opt:zero_grad()
            local loss = grain.mse_loss(twin(inputs), targets)
            loss:backward()
            optim.clip_grad_norm(twin, 2)
            opt:step()
            total = total + loss:item() * inputs:size(1)
         end
      end
      assert.close(twin:parameters(), model:parameters(), 0)
      assert.same({ "epoch", "loss", "seconds", "val_loss" }, require("grain.core.check").names(history[2]))
      assert.close(
         { 2, total / 7, grain.mse_loss(twin(x), y) },
         { history[2].epoch, history[2].loss, history[2].val_loss }
      )
   end)

   it("validates in eval mode without gradients, and trains in training mode", function()
      local seen = {}
      fit(function(_, model)
         model:eval():on_forward(function(layer, _, output)
            seen[#seen + 1] = { layer.training, output.requires_grad }
         end)
         return { data = whole, validation = whole, epochs = 2 }
      end)
      assert.same({ { true, true }, { false, false }, { true, true }, { false, false } }, seen)
   end)

   it("accumulates as if batches were larger, in a short last group too", function()
      for _, sizes in ipairs({ { 2, 3 }, { 2, 2 }, { 1, 5 }, { 3, 9 } }) do
         local large, expected =
            fit({ data = loader({ x, y }, { batch_size = sizes[1] * sizes[2] }), epochs = 2 })
         local small, model =
            fit({ data = loader({ x, y }, { batch_size = sizes[1] }), accumulate = sizes[2], epochs = 2 })
         assert.close({ expected:parameters(), large[2].loss }, { model:parameters(), small[2].loss })
      end
   end)

   it("passes all fields but the last to the model", function()
      local Sum = grain.Chain:extend("Sum")
      function Sum:forward(a, b)
         return self.layer(a + b)
      end
      local model = Sum()
      model.layer = linear()
      fit({ data = loader({ x - 1, grain.ones(7, 2), y }, { batch_size = 2 }) }, model)
      assert.close(select(2, fit({})):parameters(), model:parameters())
   end)

   it("takes a step function, whose further results are for metrics", function()
      local options = { validation = whole, metrics = { again = grain.mse_loss } }
      local expected = fit(options)[1]
      local row = fit(function(_, model)
         return merge(options, {
            step = function(inputs, targets)
               local output = model(inputs)
               return grain.mse_loss(output, targets), output * 2, targets * 2
            end,
         })
      end)[1]
      assert.close(
         { expected.loss, expected.val_loss, 4 * expected.loss },
         { row.loss, row.val_loss, row.again }
      )
   end)

   it("takes any object with batches()", function()
      local given = 0
      local function batches()
         return function()
            given = given + 1
            return given <= 3 and x or nil, y
         end
      end
      assert.same(
         { 1, 2 },
         reported("step", function()
            return { data = { batches = batches }, accumulate = 2 }
         end)
      )
      assert.equal(4, given)
   end)

   it("gives LBFGS its closure", function()
      local _, model = fit(function(_, model)
         return { optimizer = optim.LBFGS(model, { line_search_fn = "strong_wolfe" }), accumulate = 4 }
      end)
      assert.close({ 3, -1, 0.5 }, model:parameters(), 1e-4)
   end)

   it("says when the loss is NaN", function()
      local bad = x:clone()
      bad[5] = 0 / 0
      assert.raises(
         "fit: the loss is NaN at batch 3 of epoch 1",
         fit,
         { data = loader({ bad, y }, { batch_size = 2 }) }
      )
   end)

   it("explains bad input", function()
      assert.raises("unknown option 'epoch' (did you mean 'epochs'?)", fit, { epoch = 1 })
      assert.raises("either 'loss' or 'step', not both", fit, { step = print, loss = print })
      assert.raises("a batch needs inputs and a target", fit, { data = loader({ x }) })
      assert.raises("one element, not one of shape 2x1", fit, { loss = grain.sub })
      assert.raises("must return the model's output", fit, {
         step = function(a)
            return a:sum()
         end,
         metrics = { "f1" },
      })
      assert.raises("gave no batches", fit, { data = loader({ x, y }, { batch_size = 8, drop_last = true }) })
      assert.raises("cannot be compiled", fit, { optimizer = optim.LBFGS(linear()), compile = true })
   end)
end)

describe("fit's schedule", function()
   it("steps each epoch or each update, as suits its kind", function()
      local function rates(make)
         return reported("lr", function(opt)
            return { schedule = make(opt), epochs = 2, accumulate = 2 }
         end)
      end
      assert.close(
         { 0.1, 0.1, 0.05, 0.05 },
         rates(function(opt)
            return optim.ExponentialLR(opt, 0.5)
         end)
      )
      assert.close(
         { 0.1, 0.1, 0.1, 0.01 },
         rates(function(opt)
            return optim.StepLR(opt, 3, { interval = "step" })
         end)
      )
      assert.close(
         { 0.05, 0.1, 0.075, 0.025 },
         rates(function(opt)
            return optim.CosineAnnealingLR(opt, 4, { warmup = 1 })
         end)
      )
   end)

   it("follows the validation loss on a plateau", function()
      local rates = reported("lr", function(opt)
         local schedule = optim.ReduceLROnPlateau(opt, { patience = 0 })
         return {
            data = whole,
            validation = loader({ x, -y }, { batch_size = 7 }),
            schedule = schedule,
            epochs = 4,
         }
      end)
      assert.close({ 0.1, 0.1, 0.01, 0.001 }, rates)
   end)

   it("must last, and belong to the optimizer", function()
      assert.raises("the CosineAnnealingLR has 3 steps left, but this training takes 12", fit, function(opt)
         return { schedule = optim.CosineAnnealingLR(opt, 3), epochs = 3 }
      end)
      assert.raises("another optimizer", fit, { schedule = optim.StepLR(optim.SGD(linear()), 1) })
      assert.raises('needs mode = "min"', fit, function(opt)
         return { schedule = optim.ReduceLROnPlateau(opt, "max") }
      end)
   end)
end)

describe("fit stops early", function()
   it("when the validation loss has not improved for a while", function()
      assert.equal(3, #fit({ validation = loader({ x, -y }), early_stopping = 2, epochs = 9 }))
   end)

   it("by any column, and restores the best weights", function()
      local history, model = fit({
         data = whole,
         epochs = 9,
         metrics = { score = scripted({ 1, 0, 2, 2.05, 1, 9 }) },
         early_stopping = {
            patience = 2,
            monitor = "score",
            mode = "max",
            min_delta = 0.1,
            restore_best = true,
         },
      })
      assert.equal(5, #history)
      assert.close(select(2, fit({ data = whole, epochs = 3 })):parameters(), model:parameters(), 0)
   end)

   it("only by a column that exists and has a direction", function()
      assert.raises(
         "unknown column 'val_loss'",
         fit,
         { early_stopping = { patience = 1, monitor = "val_loss" } }
      )
      assert.raises(
         "should fall or rise",
         fit,
         { metrics = { m = print }, early_stopping = { patience = 1, monitor = "m" } }
      )
   end)

   it("when a callback says so", function()
      assert.equal(2, #fit({
         epochs = 9,
         on_epoch = function(row)
            return row.epoch == 2 and "stop"
         end,
      }))
      local last
      local history = fit({
         epochs = 9,
         clip_norm = 0.5,
         on_step = function(report)
            last = report
            return report.step == 5 and "stop"
         end,
      })
      assert.same({ 2, 2, 5, last.loss }, { #history, last.epoch, last.step, history[2].loss })
      assert.is_true(last.grad_norm > 0.5)
   end)
end)

describe("compiled fit", function()
   --- Trains eagerly and compiled. Returns how many traces that took.
   local function compare(options)
      local outcomes, traces, begin = {}, 0, plans.begin
      plans.begin = function(...)
         traces = traces + 1
         return begin(...)
      end
      finally(function()
         plans.begin = begin
      end)
      for i, compile in ipairs({ false, true }) do
         grain.seed(1)
         local model =
            chain.Sequential({ chain.Linear(2, 4), grain.tanh, chain.Dropout(0.25), chain.Linear(4, 1) })
         local opt = optim.AdamW(model, { lr = 0.05 })
         local common =
            { data = loader({ x, y }, { batch_size = 2, shuffle = true }), optimizer = opt, epochs = 4 }
         local history = fit(merge(common, options(opt, model), { compile = compile }), model)
         outcomes[i] = { model:parameters() }
         for _, row in ipairs(history) do
            table.insert(outcomes[i], { row.loss, row.val_loss or 0, row.gap or 0 })
         end
      end
      assert.close(outcomes[1], outcomes[2], 1e-5)
      return traces
   end

   it("follows eager fit, tracing once for each size of batch", function()
      assert.equal(
         2,
         compare(function()
            return {}
         end)
      )
   end)

   it("does so with a schedule, clipping, accumulation, metrics and validation", function()
      local traces = compare(function(opt)
         return {
            schedule = optim.OneCycleLR(opt, 0.1, 8),
            clip_norm = 1,
            accumulate = 3,
            metrics = { gap = grain.mse_loss },
            validation = whole,
         }
      end)
      assert.equal(2, traces)
   end)

   it("sees a callback change what the step function reads", function()
      compare(function(_, model)
         local weight = 1
         return {
            step = function(inputs, targets)
               return grain.mse_loss(model(inputs), targets) * weight
            end,
            on_epoch = function()
               weight = weight * 2
            end,
         }
      end)
   end)
end)

describe("fit's log", function()
   it("has each epoch's line as soon as the epoch ends", function()
      local path, contents = system.folder() .. "/log.csv", {}
      local history = fit({
         epochs = 2,
         log = path,
         validation = whole,
         metrics = {
            ["a,b"] = function()
               return 0.25
            end,
         },
         on_epoch = function(row)
            contents[row.epoch] = system.read(path)
         end,
      })
      assert.matches('^epoch,loss,"a,b",val_loss,"val_a,b",seconds\n1,[^\n]*\n$', contents[1])
      local loss, val_loss = contents[2]:match("\n2,([^,]+),0.25,([^,]+),0.25,[^,]+\n$")
      assert.close({ history[2].loss, history[2].val_loss }, { tonumber(loss), tonumber(val_loss) }, 1e-8)
   end)

   it("is opened before training", function()
      assert.raises(
         "cannot write the log",
         fit,
         { log = system.write(system.folder() .. "/file", "") .. "/log.csv", on_step = error }
      )
   end)
end)
