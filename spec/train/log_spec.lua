local grain = require "grain"
local open_log = require "grain.train.log"
local system = require "spec.support.system"
local tensorboard = require "grain.train.tensorboard"

local COLUMNS = { "epoch", "loss", "seconds" }

local function row(epoch, loss)
   return { epoch = epoch, loss = loss, seconds = 2 }
end

--- Logs three epochs, and then resumes from a checkpoint that has only the first.
local function stop_and_resume(path)
   local log = open_log(path, COLUMNS)
   for epoch = 1, 3 do
      log(row(epoch, 1 / 2 ^ epoch))
   end
   open_log(path, COLUMNS, { row(1, 0.5) })(row(2, 0.75))
end

local function fit(given)
   grain.seed(1)
   local model = grain.chain.Linear(2, 1)
   given.data = grain.data.loader({ grain.randn(8, 2), grain.randn(8, 1) }, { batch_size = 4 })
   given.loss, given.optimizer, given.progress = grain.mse_loss, grain.optim.SGD(model, { lr = 0.1 }), false
   return grain.fit(model, given)
end

describe("a CSV log", function()
   it("forgets the epochs that a checkpoint lacks", function()
      local path = system.folder() .. "/new/log.CSV"
      stop_and_resume(path)
      assert.equal("epoch,loss,seconds\n1,0.5,2\n2,0.75,2\n", system.read(path))
   end)

   it("writes no name that a spreadsheet would take for a formula", function()
      local path = system.folder() .. "/log.csv"
      for _ = 1, 2 do
         open_log(path, { "epoch", "loss", "=A1", "-x;=A1", "seconds" })
         assert.equal("epoch,loss,'=A1,\"'-x;=A1\",seconds\n", system.read(path))
      end
   end)

   it("replaces a log of any columns, even one that is cut short, and no other file", function()
      local path = system.folder() .. "/log.csv"
      local header = 'epoch,loss,"a,\nb",seconds\n'
      for _, log in ipairs({
         "",
         header,
         header .. "1,1e-09,nan,2\n2,-inf,0.5,2\n",
         header .. "1,2,3,4\n2,0.",
      }) do
         fit({ log = system.write(path, log) })
         assert.matches("^epoch,loss,seconds\n1,[^\n]*\n$", system.read(path))
      end
      local others = {
         "name,score\n",
         "epoch,loss,acc\n1,2,3\n",
         header .. "0,1,2,3\n",
         header .. "1,2,3,4\nbest so far",
      }
      for _, other in ipairs(others) do
         assert.raises(
            "log.csv is not a log of grain's",
            fit,
            { log = system.write(path, other), on_step = error }
         )
         assert.equal(other, system.read(path))
      end
   end)

   it("has each epoch once after fit resumes", function()
      local folder = system.folder()
      fit({ epochs = 2, log = folder .. "/log.csv", checkpoint = folder .. "/run.h5" })
      local history = fit({ epochs = 3, log = folder .. "/log.csv", checkpoint = folder .. "/run.h5" })
      local frame = grain.data.read_csv(folder .. "/log.csv")
      assert.same({ 1, 2, 3 }, frame:column("epoch"):totable())
      assert.close({ history[1].loss, history[2].loss, history[3].loss }, frame:column("loss"))
      assert.matches("^loss\n.*epoch$", history:plot():text({ color = false }))
   end)
end)

describe("a TensorBoard log", function()
   it("has the bytes that TensorBoard's own writer gives", function()
      local tag = ("é"):rep(99)
      local scalars = tensorboard.scalars(1.5e9 + 0.25, 300, { "loss", tag }, { loss = 0.1, [tag] = -2 })
      assert.equal(system.read("spec/train/events.bin"), tensorboard.opening(1.5e9, true) .. scalars)
   end)

   it("is a folder, in which each run has a file that grows with each epoch", function()
      local folder, counts = system.folder() .. "/runs/lr0.1", {}
      local function count_losses()
         local names = system.list(folder)
         assert.matches("^events%.out%.tfevents%.%d+%.", names[#names])
         counts[#counts + 1] =
            { #names, select(2, system.read(folder .. "/" .. names[#names]):gsub("loss", "")) }
      end
      fit({ epochs = 2, log = folder, on_epoch = count_losses })
      stop_and_resume(folder .. "/")
      count_losses()
      assert.same({ { 1, 1 }, { 1, 2 }, { 1, 2 } }, counts)
      assert.raises("cannot write the log", fit, { log = system.write(folder .. "/file", "") })
   end)

   it("removes only its own earlier files, and never tells TensorBoard to forget another tool's", function()
      local folder, theirs = system.folder(), "events.out.tfevents.1.grain.1234.0"
      open_log(folder .. "/inner", COLUMNS)
      system.write(folder .. "/notes.txt", "kept")
      system.write(folder .. "/" .. theirs, "kept")
      open_log(folder, COLUMNS)(row(1, 0.5))
      open_log(folder, COLUMNS)
      local names = system.list(folder)
      assert.same({ theirs, names[2], "inner", "notes.txt" }, names)
      assert.equal(1, #system.list(folder .. "/inner"))
      assert.equal(#tensorboard.opening(0, false), #system.read(folder .. "/" .. names[2]))
   end)

   local python = os.getenv("GRAIN_TENSORBOARD_PYTHON")
   if not python then
      pending("set GRAIN_TENSORBOARD_PYTHON to a Python that has tensorboard, to try its reader")
      return
   end
   it("shows each epoch once in TensorBoard's reader, after resuming", function()
      local folder = system.folder()
      open_log(folder, { "epoch", "stale", "seconds" })({ epoch = 1, stale = 1, seconds = 1 })
      stop_and_resume(folder)
      local output = system.run(("(%s spec/train/events.py %s 2>/dev/null)"):format(python, folder))
      assert.equal("loss 1:0.5 2:0.75\nseconds 1:2 2:2\n", output)
   end)
end)
