-- Ending a parallel training early, and taking it up again. The oracle is the same job, undisturbed.

local grain = require "grain"
local mpi = require "spec.support.mpi"
local system = require "spec.support.system"

--- Trains with dropout, batch normalisation and metrics. The second rank runs `trouble` in the forward
--- pass of the given batch, counted in this process.
local function training(path, trouble, batch)
   return ([[
      local resumable, batches = require "spec.support.resumable", 0
      local model, options = resumable.make(function(opt, samples)
         local validation = grain.data.loader(samples, { batch_size = 9, shuffle = true })
         return { checkpoint = %q, checkpoint_every = 1, validation = validation, metrics = { "f1", "auc" } }
      end)
      options.loss = function(...)
         batches = batches + (model.training and 1 or 0)
         if batches == %d and grain.distributed.rank() == 1 then
            %s
         end
         return grain.cross_entropy(...)
      end
      return resumable.outcome(model, options)
   ]]):format(path, batch or -1, trouble or "")
end

local function signal(name)
   return ('io.popen("kill -%s $PPID"):close()'):format(name)
end

mpi.describe("when one rank", function()
   local expected, path
   lazy_setup(function()
      expected = mpi.results(2, training(system.folder() .. "/run.h5"))
      assert.same(expected[1], expected[2])
   end)

   before_each(function()
      path = system.folder() .. "/run.h5"
   end)

   local function assert_ends(trouble, batch, message, steps)
      local output, status = mpi.run(2, training(path, trouble, batch))
      assert.matches(message, output)
      assert.is_true(status ~= 0 and status ~= 124, output) -- 124 is a timeout
      assert.equal(steps, grain.load(path).fit.steps)
   end

   it("raises, is killed, leaves or gets SIGTERM, the job ends, and resumes bit for bit", function()
      assert_ends('error("a bad sample")', 3, "rank 1: .*a bad sample", 2)
      assert_ends(signal("KILL"), 4, "rank 1 .*signal 9", 5)
      assert_ends("os.exit(0)", 2, "rank 1 has ended, while rank 0 is at", 6)
      assert_ends(signal("TERM"), 3, "saved .*run.h5 after step 9", 9)
      local results, output = mpi.results(2, training(path))
      assert.same(expected, results)
      assert.equal(1, select(2, output:gsub("resuming from [^\n]*, after batch 1 of epoch 3", "")), output)
   end)

   it("ends before it has trained, the others do not wait for it", function()
      local output, status = mpi.run(2, "if grain.distributed.rank() == 1 then return end " .. training(path))
      assert.matches("rank 1 has ended, while rank 0 is at", output)
      assert.are_not.equal(0, status)
   end)

   --- The first rank comes to a barrier after a second. The other runs some code first.
   local function join(code, options)
      local both = 'if os.getenv("OMPI_COMM_WORLD_RANK") == "1" then %s else os.execute("sleep 1") end'
      return mpi.run(2, both:format(code) .. " grain.distributed.barrier()", options)
   end

   it("ends before it has joined, the others say so", function()
      local output, status = join("return")
      assert.is_true(status ~= 0 and status ~= 124, output)
      -- mpirun itself notices an exit that follows another rank's arrival.
      assert.is_truthy(
         output:find("rank 1 has ended without joining") or output:find("exiting improperly"),
         output
      )
   end)

   it("is slow to join, with its output closed, the others wait as long as they were told to", function()
      local quiet = 'local ffi = require "ffi" ffi.cdef "int close(int); int sleep(int);" '
         .. "ffi.C.close(1) ffi.C.close(2) ffi.C.sleep(4)"
      local output, status = join(quiet)
      assert.equal(0, status, output)
      output = join('os.execute("sleep 30")', "-x GRAIN_JOIN_SECONDS=0.2")
      assert.matches("not all ranks joined the job within 0.2 seconds", output)
   end)

   it("has other settings, all say which", function()
      local results = mpi.results(
         2,
         ([[
         local make, rank = require("spec.support.resumable").make, grain.distributed.rank()
         local model, options = make({})
         options.optimizer.lr = 0.5 + rank
         local _, of_rate = pcall(grain.fit, model, options)
         local _, of_file = pcall(grain.fit, make({ checkpoint = rank == 0 and %q or nil }))
         return { of_rate, of_file }
      ]]):format(path)
      )
      for _, messages in ipairs(results) do
         assert.matches("the optimizer's lr is 0.5 on rank 0, but 1.5 on rank 1", messages[1])
         assert.matches("checkpoint is given on rank 0, but absent on rank 1", messages[2])
      end
   end)

   it("raises in a compiled training of its own batches, that resumes too", function()
      local code = [[
         local resumable = require "spec.support.resumable"
         local model, options = resumable.make({ compile = true, checkpoint = %q, checkpoint_every = 1 })
         local inner = options.data
         options.data = { batches = function() return inner:batches() end }
         options.on_step = function(report) assert(report.step ~= %d or grain.distributed.rank() == 0) end
         return resumable.outcome(model, options)
      ]]
      assert.matches("rank 1: .*assertion failed", (mpi.run(2, code:format(path, 7))))
      assert.same(mpi.results(2, code:format(path .. ".other", 0)), (mpi.results(2, code:format(path, 0))))
      assert.raises(
         "the number of ranks was 2, and is now 1",
         loadstring("local grain = ... " .. code:format(path, 0)),
         grain
      )
   end)
end)
