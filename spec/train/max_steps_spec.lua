-- `fit` for a number of updates, and on batches of sequences.

local grain = require "grain"
local merge = require("grain.core.check").merge
local resumable = require "spec.support.resumable"
local system = require "spec.support.system"
local tagger = require "spec.support.tagger"

local path, said
local real_stderr = io.stderr

before_each(function()
   path, said = system.folder() .. "/run.h5", io.tmpfile()
   rawset(io, "stderr", said)
end)

after_each(function()
   rawset(io, "stderr", real_stderr)
end)

local function heard()
   said:seek("set")
   return said:read("*a")
end

--- An epoch has 4 batches. There is no `epochs` unless `changes` has it.
local function make(changes)
   local model, options = resumable.make(function(_, samples)
      return { validation = grain.data.loader(samples, { batch_size = 30 }) }
   end)
   options.epochs = nil
   return model, merge(options, changes)
end

local function train(changes)
   return resumable.outcome(make(changes))
end

--- Gives batches for ever.
local ENDLESS = {
   batches = function()
      return require("spec.support.small_model").batch
   end,
}

describe("max_steps", function()
   it("runs across epochs, and validates the last one even if that is cut short", function()
      local stopped = train({
         epochs = 9,
         on_step = function(report)
            return report.step == 10 and "stop"
         end,
      })
      assert.same(stopped, train({ max_steps = 10, progress = true }))
      assert.matches("^epoch 1/3 .*\nepoch 2/3 .*\nepoch 3/3 .* val_loss", heard())
   end)

   it("counts updates, and gives way to epochs", function()
      assert.same(train({ epochs = 2 }), train({ max_steps = 8 }))
      assert.same(train({ epochs = 2, accumulate = 3 }), train({ max_steps = 4, accumulate = 3 }))
      assert.same(train({ epochs = 1 }), train({ max_steps = 9, epochs = 1 }))
      assert.equal(0, #grain.fit(make({ max_steps = 0 })))
      assert.raises("'max_steps' must be a whole number", train, { max_steps = 1.5 })
   end)

   it("ends a loader that never does", function()
      local steps = 0
      local function count(report)
         steps = report.step
      end
      local history = grain.fit(make({ data = ENDLESS, max_steps = 5, on_step = count, progress = true }))
      assert.same({ 1, 5 }, { #history, steps })
      assert.matches("^epoch 1  loss", heard())
   end)

   it("can be raised, and the training goes on as if it had never stopped", function()
      local whole = train({ max_steps = 10 })
      train({ max_steps = 3, checkpoint = path })
      train({ max_steps = 8, checkpoint = path })
      assert.same(whole, train({ max_steps = 10, checkpoint = path }))
      assert.matches("after batch 3 of epoch 1\n.*after epoch 2\n$", heard())
      assert.same(whole, train({ max_steps = 10, checkpoint = path }))
      assert.matches("already finished, so nothing is trained; raise 'max_steps'", heard(), 1, true)
      assert.raises("reached step 10, and 'max_steps' is now 9", train, { max_steps = 9, checkpoint = path })
   end)

   it("is what a schedule must last for", function()
      local function scheduled(length, changes)
         local model, options = make(changes)
         options.schedule =
            grain.optim.OneCycleLR(options.optimizer, 0.1, length, { interval = changes.interval })
         options.interval = nil
         return #grain.fit(model, options)
      end
      assert.equal(2, scheduled(6, { max_steps = 6, epochs = 100 }))
      assert.equal(3, scheduled(3, { max_steps = 9, interval = "epoch" }))
      assert.raises("has 6 steps left, but this training takes 7", scheduled, 6, { max_steps = 7 })
      assert.raises("takes 7", scheduled, 6, { max_steps = 7, data = ENDLESS })
      assert.raises(
         "has 3 epochs left, but this training takes 4",
         scheduled,
         3,
         { max_steps = 13, interval = "epoch" }
      )
   end)
end)

describe("fit on padded batches with named fields", function()
   local function trained(loading, changes)
      grain.seed(1)
      local model, options = tagger(loading)
      local history = grain.fit(model, merge(options, changes))
      return grain.cat({ model:flat_parameters(), grain.tensor({ history[#history].loss }) })
   end

   it("weights accumulated batches by their counted labels", function()
      local whole = trained({ batch_size = 21 }, { max_steps = 2 })
      assert.close(whole, trained({ batch_size = 7 }, { max_steps = 2, accumulate = 3 }), 1e-6)
      assert.close(
         whole,
         trained({ batch_size = 7 }, { max_steps = 2, accumulate = 3, compile = true }),
         1e-6
      )
   end)

   it("resumes exactly", function()
      local loading = { batch_size = 2, shuffle = true }
      trained(loading, { max_steps = 14, checkpoint = path })
      assert.close(
         trained(loading, { max_steps = 25 }),
         trained(loading, { max_steps = 25, checkpoint = path }),
         0
      )
   end)
end)
