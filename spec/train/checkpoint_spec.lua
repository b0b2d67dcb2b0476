-- fit's checkpoints. The oracle is the same training without an interruption.

local grain = require "grain"
local merge = require("grain.core.check").merge
local resumable = require "spec.support.resumable"
local system = require "spec.support.system"

local chain, loader, optim = grain.chain, grain.data.loader, grain.optim
local make, outcome = resumable.make, resumable.outcome

local function crash_at(step)
   return function(report)
      assert(report.step ~= step, "the power is cut")
   end
end

local function everything(opt, samples)
   return {
      schedule = optim.OneCycleLR(opt, 0.1, 6),
      accumulate = 3,
      clip_norm = 0.5,
      validation = loader(samples, { batch_size = 16, shuffle = true }),
      metrics = { "accuracy", "auc", "f1", "confusion_matrix", own = grain.cross_entropy },
   }
end

local path, said
local real_stderr = io.stderr

--- The outcome of a training that goes from a new model each time, until it has had all its crashes.
local function survivor(changes, more, crashes)
   for _, step in ipairs(crashes) do
      local model, options = make(changes)
      assert.raises(
         "the power is cut",
         grain.fit,
         model,
         merge(options, more, { checkpoint = path, on_step = crash_at(step) })
      )
   end
   local model, options = make(changes)
   grain.seed(99)
   return outcome(model, merge(options, more, { checkpoint = path }))
end

describe("a checkpoint", function()
   before_each(function()
      path, said = system.folder() .. "/run.h5", {}
      rawset(io, "stderr", {
         write = function(_, text)
            said[#said + 1] = text
         end,
      })
   end)

   after_each(function()
      rawset(io, "stderr", real_stderr)
   end)

   for _, compile in ipairs({ false, true }) do
      it("resumes after any step, bit for bit, " .. (compile and "compiled" or "eager"), function()
         local each = { checkpoint_every = 1, compile = compile }
         assert.same(outcome(make({ compile = compile })), survivor({}, each, { 2, 3, 4, 5, 6, 9, 12 }))
         os.remove(path)
         local model, options = make(everything)
         assert.same(
            outcome(model, merge(options, { compile = compile })),
            survivor(everything, each, { 2, 3, 4, 6 })
         )
      end)
   end

   it("is saved after each epoch and every so many steps, and says where it resumes", function()
      survivor({}, { checkpoint_every = 5 }, { 5, 7, 10, 11 })
      local line = "resuming from " .. path .. ", after %s\n"
      local places = { "epoch 1", "batch 1 of epoch 2", "epoch 2", "batch 2 of epoch 3" }
      assert.equal(line:rep(4):format(unpack(places)), table.concat(said))
      assert.same({ "run.h5" }, system.list(path:match(".*/")))
   end)

   it("covers what a plateau's schedule and early stopping remember", function()
      local function changes(opt, samples)
         return {
            epochs = 30,
            validation = loader({ samples[1], 2 - samples[2] }, { batch_size = 30 }),
            schedule = optim.ReduceLROnPlateau(opt, "min", 0.5, 1),
            early_stopping = { patience = 4, restore_best = true },
         }
      end
      local expected = outcome(make(changes))
      assert.is_nil(expected.history:find(" 30=", 1, true))
      assert.same(expected, survivor(changes, {}, { 6, 10, 14, 18 }))
      assert.same(expected, survivor(changes, {}, {}))
   end)

   it("covers parameters outside the model", function()
      local function changes(opt)
         local scale = grain.ones(1, { requires_grad = true })
         return {
            optimizer = optim.Adam({ scale }, { lr = opt.lr }),
            loss = function(output, labels)
               return grain.cross_entropy(output * scale, labels)
            end,
         }
      end
      assert.same(outcome(make(changes)), survivor(changes, {}, { 6 }))
   end)

   it("finds its place in any object with batches()", function()
      local function changes(_, samples)
         local inner = select(2, make({})).data
         return {
            validation = loader(samples, { batch_size = 30 }),
            data = {
               batches = function()
                  return inner:batches()
               end,
            },
         }
      end
      assert.same(outcome(make(changes)), survivor(changes, { checkpoint_every = 1 }, { 3, 4, 7 }))
   end)

   it("leaves a loader the batches() that a script has given it", function()
      local model, options = make({ checkpoint = path, epochs = 1 })
      local original, passes = options.data.batches, 0
      function options.data:batches()
         passes = passes + 1
         return original(self)
      end
      grain.fit(model, options)
      assert.equal(1, passes)
   end)

   it("goes on for more epochs, with new objects or the same, and keeps the log whole", function()
      local function changes(opt)
         return { schedule = optim.StepLR(opt, 1), log = path .. ".csv", checkpoint = path }
      end
      local expected = outcome(make(changes))
      os.remove(path)
      local model, options = make(changes)
      grain.fit(model, merge(options, { epochs = 1 }))
      grain.fit(model, merge(options, { epochs = 2 }))
      assert.same(expected, outcome(make(changes)))
      assert.same({ 1, 2, 3 }, grain.data.read_csv(path .. ".csv"):tensor({ "epoch" }):flatten():totable())
   end)

   it("keeps the place where on_step stopped, and an epoch whose on_epoch raised", function()
      local function stop(report)
         return report.step == 6 and "stop"
      end
      assert.equal(2, #grain.fit(make({ checkpoint = path, on_step = stop })))
      assert.raises(
         "attempt to call",
         grain.fit,
         make({
            checkpoint = path,
            on_epoch = function(row)
               row.missing()
            end,
         })
      )
      assert.same(outcome(make({})), survivor({}, {}, {}))
      assert.matches("batch 2 of epoch 2\n.*after epoch 2\n$", table.concat(said))
   end)

   it("does not repeat an epoch whose short last group of batches was saved", function()
      local function stop(report)
         return report.step == 2 and "stop"
      end
      grain.fit(make({ checkpoint = path, accumulate = 3, on_step = stop }))
      assert.same(outcome(make({ accumulate = 3 })), survivor({ accumulate = 3 }, {}, {}))
   end)

   it("keeps its place though callbacks go over the same loader", function()
      local function changes(_, samples)
         local data = loader(samples, { batch_size = 8, shuffle = true })
         local function peek()
            data:batches()()
         end
         return { data = data, on_epoch = peek }
      end
      assert.same(outcome(make(changes)), survivor(changes, {}, { 6 }))
   end)

   it("takes up the same objects after an error, wherever their schedule had come to", function()
      local function changes(opt)
         return { schedule = optim.CosineAnnealingLR(opt, 12) }
      end
      local expected, model, options = outcome(make(changes)), make(changes)
      options.checkpoint = path
      assert.raises("the power is cut", grain.fit, model, merge(options, { on_step = crash_at(7) }))
      assert.same(expected, outcome(model, options))
   end)

   it("freezes and unfreezes what callbacks had", function()
      local function train(more)
         local model, options = make(more)
         model[1]:freeze()
         function options.on_epoch(row)
            if row.epoch == 1 then
               model[1]:unfreeze()
               model[2]:freeze()
            end
         end
         return outcome(model, options)
      end
      assert.raises("the power is cut", train, { checkpoint = path, on_step = crash_at(6) })
      assert.same(train({}), train({ checkpoint = path }))
      assert.equal(1, #said)
   end)

   -- Saved by this training, stopped by on_step after its third step.
   it("opens in format 1", function()
      local function train(checkpoint)
         grain.seed(1)
         local model, x = chain.Linear(1, 1), grain.arange(4):view(4, 1) / 4
         local opt = optim.SGD(model, { lr = 0.1, momentum = 0.9 })
         local history = grain.fit(model, {
            data = loader({ x, 2 * x }, { batch_size = 2, shuffle = true }),
            loss = grain.mse_loss,
            optimizer = opt,
            schedule = optim.CosineAnnealingLR(opt, 6),
            metrics = { mae = grain.l1_loss },
            early_stopping = { patience = 9, restore_best = true },
            epochs = 3,
            checkpoint = checkpoint,
            progress = false,
         })
         return { model:parameters(), history[1].loss, history[2].mae, history[3].loss }
      end
      assert.close(train(), train(system.write(path, system.read("spec/train/checkpoint1.h5"))))
      assert.matches("after batch 1 of epoch 2", table.concat(said))
   end)

   it("holds no more items after more epochs, and keeps what a callback adds to a row", function()
      local function note(row)
         row.note = row.epoch == 2 and "second" or nil
      end
      grain.fit(make({ checkpoint = path, on_epoch = note }))
      local items = #grain.inspect(path)
      local history = grain.fit(make({ checkpoint = path, epochs = 6 }))
      assert.equal(items, #grain.inspect(path))
      assert.same({ 6, 2, "second" }, { #history, history[2].epoch, history[2].note })
   end)

   it("is an ordinary file", function()
      local model = make({})
      local trained, options = make({ checkpoint = path })
      grain.fit(trained, options)
      grain.load(path, { into = { model = model } })
      assert.close(trained:parameters(), model:parameters(), 0)
   end)

   it("is refused with the reason when a setting has changed, and nothing is lost", function()
      survivor(everything, {}, {})
      local saved = system.read(path)
      for reason, change in pairs({
         ["the optimizer's lr was 0.004, and is now 0.5"] = function(options)
            options.optimizer.lr = 0.5
         end,
         ["the optimizer's frozen parameters was absent, and is now 1"] = function(_, model)
            model[1].weight.requires_grad = false
         end,
         ["the optimizer was Adam, and is now AdamW"] = function(options, model)
            options.optimizer = optim.AdamW(model)
            options.schedule = optim.OneCycleLR(options.optimizer, 0.1, 6)
         end,
         ["the layer 4 was Dropout(p = 0.25), and is now Dropout(p = 0.5)"] = function(_, model)
            model[4].p = 0.5
         end,
         ["batch_size was 8, and is now 6"] = { data = loader({ grain.zeros(30) }, { batch_size = 6 }) },
         ["accumulate was 3, and is now 4"] = { accumulate = 4 },
         ["the loss was cross_entropy, and is now NLL()"] = { loss = chain.NLL() },
         ["the metric accuracy was accuracy("] = { metrics = {} },
         ["early_stopping was absent"] = { early_stopping = 2 },
         ["it has reached epoch 3, and 'epochs' is now 2"] = { epochs = 2 },
      }) do
         local model, options = make(everything)
         local before = model:flat_parameters()
         options = merge(options, type(change) == "table" and change or change(options, model) or {})
         options.checkpoint = path
         assert.raises("fit: cannot resume from " .. path .. ": ", grain.fit, model, options)
         assert.raises(reason, grain.fit, model, options)
         assert.is_true(before:equal(model:flat_parameters()))
      end
      assert.equal(saved, system.read(path))
   end)

   it("never replaces a file that is something else, and tries its folder before training", function()
      make({}):save(path)
      local saved = system.read(path)
      assert.raises("fit: cannot resume from", grain.fit, make({ checkpoint = path }))
      assert.equal(saved, system.read(path))
      local nowhere = { checkpoint = path .. ".missing/run.h5", on_step = crash_at(1) }
      assert.raises("fit: cannot save a checkpoint as", grain.fit, make(nowhere))
      system.run("chmod a-w " .. path)
      local refusal = ("fit: cannot save a checkpoint as %s: it is read-only"):format(path)
      assert.raises(refusal, grain.fit, make({ checkpoint = path }))
      assert.raises("'checkpoint_every' needs 'checkpoint'", grain.fit, make({ checkpoint_every = 1 }))
   end)
end)

describe("in separate processes,", function()
   --- Prints each step's batch and loss, and then the outcome. `SIGNAL` is sent during step 7's forward
   --- pass, or else during the first validation.
   local SCRIPT = [[
      local resumable, signal, steps = require "spec.support.resumable", os.getenv("SIGNAL"), 0
      local model, options = resumable.make(function(_, samples)
         local validation = grain.data.loader(samples, { batch_size = 8, shuffle = true })
         return { checkpoint = os.getenv("CHECKPOINT"), validation = validation }
      end)
      model:on_forward(function(_, input)
         if model.training then
            steps = steps + 1
            print(resumable.bits(input))
         end
         if signal and (os.getenv("LATER") and not model.training or steps == 7) then
            io.stdout:flush()
            signal = io.popen("kill -" .. signal .. " $PPID"):close() and nil
         end
      end)
      options.on_step = function(report)
         print(report.step, resumable.bits(report.loss))
         io.stdout:flush()
      end
      print(resumable.bits(resumable.outcome(model, options)))
   ]]

   local function run(variables)
      local folder = system.folder()
      local command = ("exec >%s/output 2>%s/messages env %s "):format(folder, folder, variables)
      local _, status = system.run(("(%s); exit $?"):format(command .. system.lua(SCRIPT)))
      return system.read(folder .. "/output"), status, system.read(folder .. "/messages")
   end

   local whole
   lazy_setup(function()
      whole = run("")
   end)

   it("training twice with one seed gives the same bits", function()
      assert.matches("\n12\t0x.*weights=", whole)
      assert.equal(whole, (run("")))
   end)

   for _, case in ipairs({
      { "SIGNAL=INT", 1, "after step 7\n.*interrupted", "batch 3 of epoch 2" },
      { "SIGNAL=TERM", 143, "after step 7\n$", "batch 3 of epoch 2" },
      { "SIGNAL=TERM LATER=1", 143, "after step 4\n$", "batch 4 of epoch 1" },
   }) do
      it(
         case[1] .. " finishes the step and saves; a new process has the same batches, losses and weights",
         function()
            local file = "CHECKPOINT=" .. system.folder() .. "/run.h5 "
            local first, status, message = run(file .. case[1])
            assert.equal(case[2], status, message)
            assert.matches("^saved .*run.h5 " .. case[3], message)
            local second, _, announcement = run(file)
            assert.matches("^resuming from .*, after " .. case[4], announcement)
            assert.equal(whole, first .. second)
         end
      )
   end
end)
