-- `fit` on several ranks. The oracle is one process on whole batches.

local cases = require "spec.distributed.cases"
local grain = require "grain"
local mpi = require "spec.support.mpi"
local system = require "spec.support.system"

local function assert_follows(name, results)
   assert.close(cases.run(name), results[1], 1e-5)
   for rank = 2, #results do
      assert.is_true(results[1]:equal(results[rank]))
   end
end

for _, ranks in ipairs({ 2, 3 }) do
   mpi.describe(ranks .. " ranks follow one process, and have the same bits as each other:", function()
      local all
      lazy_setup(function()
         all = mpi.results(ranks, 'return require("spec.distributed.cases").all()')
      end)

      for _, name in ipairs(cases.names) do
         it(name:gsub("_", " "), function()
            local results = {}
            for rank = 1, ranks do
               results[rank] = all[rank][name]
            end
            assert_follows(name, results)
         end)
      end
   end)
end

mpi.describe("a parallel fit", function()
   it("works between two network namespaces", function()
      local _, status = system.run("spec/distributed/two-hosts --check")
      if status ~= 0 then
         return pending("skipped: this needs ip, unshare and nsenter, and the privilege to make namespaces")
      end
      local results = mpi.results(
         2,
         [[
         local weights = require("spec.distributed.cases").run("hundred_steps")
         return { weights, io.popen("readlink /proc/self/ns/net"):read("*a") }
      ]],
         function(_, code)
            return "spec/distributed/two-hosts " .. mpi.LAUNCH .. " -n 2 " .. system.lua(code)
         end
      )
      assert.are_not.equal(results[1][2], results[2][2])
      assert_follows("hundred_steps", { results[1][1], results[2][1] })
   end)

   it("gives each rank its own samples and noise, and starts a sum before backward ends", function()
      local results = mpi.results(
         2,
         [[
         local chain, seen, order = grain.chain, {}, {}
         local dataset = { size = function() return 11 end }
         function dataset:get(i)
            seen[#seen + 1] = i
            return grain.ones(600), 0
         end
         local model = chain.Sequential({ chain.Linear(600, 600), chain.Dropout(), chain.Linear(600, 600) })
         local masks = {}
         model[2]:on_forward(function(_, _, y) masks[#masks + 1] = y[1]:eq(0) end)
         local options = { loss = grain.cross_entropy, optimizer = grain.optim.SGD(model), progress = false }
         options.data = grain.data.loader(dataset, { batch_size = 4 })
         grain.fit(model, options)
         model[2] = chain.Identity()

         local comm = require "grain.ffi.comm"
         local buckets = comm.buckets(model:parameters())
         local backward = grain.compile(function(x)
            model:zero_grad()
            local loss = model(x):sum()
            buckets:watch()
            loss:backward()
            buckets:flush()
         end)
         backward(grain.ones(2, 600))
         buckets:finish()
         return { seen = seen, mask = masks[1], plan = tostring(backward) }
      ]]
      )
      assert.same({ { 1, 2, 5, 6, 9, 10, 11 }, { 3, 4, 7, 8 } }, { results[1].seen, results[2].seen })
      assert.is_false(results[1].mask:equal(results[2].mask))
      assert.matches("collective.*product.*collective", results[1].plan)
   end)

   it("traces once for each size of batch, whatever its callbacks change", function()
      local results = mpi.results(
         2,
         [[
         local steps, traces, plans = 0, 0, require "grain.ffi.plans"
         local begin = plans.begin
         local model, options = require("spec.support.resumable").make({ compile = true })
         function plans.begin(...)
            traces = traces + 1
            return begin(...)
         end
         function options.on_step() steps = steps + 1 end
         grain.fit(model, options)
         return { steps, traces }
      ]]
      )
      assert.same({ { 12, 2 }, { 12, 2 } }, results)
   end)

   it("runs an unchanged script, with only the first rank printing and saving", function()
      local folder = system.folder()
      local output, status = mpi.run(
         3,
         ([[
         local train, held = grain.data.split({ grain.arange(40):view(40, 1) / 40, grain.zeros(40, 1) }, 0.25)
         local model, folder = grain.chain.Linear(1, 1), %q
         grain.fit(model, {
            data = grain.data.loader(train, { batch_size = 8 }), loss = grain.mse_loss, epochs = 2,
            optimizer = grain.optim.SGD(model), log = folder .. "/log.csv", checkpoint = folder .. "/run.h5",
         })
         print("trained")
         local own = os.tmpname()
         for _, path in ipairs({ folder .. "/held.h5", own }) do
            grain.save({ held = held[1], writer = os.getenv("OMPI_COMM_WORLD_RANK") }, path)
            local saved = grain.load(path)
            assert(saved.held:equal(held[1]), "the ranks split the data differently")
            assert(saved.writer == (path == own and os.getenv("OMPI_COMM_WORLD_RANK") or "0"))
         end
         os.remove(own)
         local rank = grain.distributed.rank()
         grain.distributed.barrier()
         io.write(rank == 2 and "now it knows of ranks\n" or "")
      ]]):format(folder)
      )
      assert.equal(0, status, output)
      for _, text in ipairs({ "epoch 2/2", "trained", "knows of ranks" }) do
         assert.equal(1, select(2, output:gsub(text, "")), output)
      end
      assert.same({ "held.h5", "log.csv", "run.h5" }, system.list(folder))
      assert.equal(2, grain.data.read_csv(folder .. "/log.csv").rows)
   end)
end)
