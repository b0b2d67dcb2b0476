local grain = require "grain"
local mpi = require "spec.support.mpi"
local system = require "spec.support.system"

local distributed = grain.distributed

describe("without a launcher", function()
   it("there is one rank, and MPI is never loaded", function()
      local x = grain.tensor({ 1, 2 })
      assert.same({ 0, 1 }, { distributed.rank(), distributed.size() })
      assert.equal(x, distributed.broadcast(distributed.all_reduce(x, "mean")))
      assert.close({ { 1, 2 }, { 1, 2 } }, { x, distributed.all_gather(x) })
      distributed.barrier()
      require("spec.distributed.cases").run("uneven")
      assert.is_nil(system.read("/proc/self/maps"):match("[b_]mpi%.so"))
   end)

   it("arguments are still checked", function()
      assert.raises([['op' must be one of "sum"]], distributed.all_reduce, grain.ones(1), { op = "avg" })
      assert.raises("'x' must be a tensor, not 3", distributed.all_reduce, 3)
      assert.raises("floating", distributed.all_reduce, grain.arange(2), "mean")
      assert.raises("share memory", distributed.all_reduce, grain.ones(1):expand(2))
      assert.raises("'src' must be a rank from 0 to 0, not 1", distributed.broadcast, grain.ones(1), 1)
   end)

   it("a batch script of Slurm's is one process, and so is a task that opts out", function()
      local function placing(variables)
         local code = 'local comm = require "grain.ffi.comm" io.write(comm.rank, comm.size)'
         return (system.run(variables .. " " .. system.lua(code)))
      end
      assert.equal("01", placing("SLURM_PROCID=0 SLURM_NTASKS=4"))
      assert.equal("34", placing("SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4"))
      assert.equal("01", placing("SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 GRAIN_DISTRIBUTED=0"))
   end)
end)

mpi.describe("on three ranks,", function()
   local results
   lazy_setup(function()
      results = mpi.results(
         3,
         [[
         local rank, found = distributed.rank(), { reduced = {}, dtypes = {} }
         local function own(dtype)
            return grain.tensor({ rank + 1, 4 - rank }, { dtype = dtype })
         end
         for _, op in ipairs({ "sum", "mean", "product", "min", "max" }) do
            found.reduced[op] = distributed.all_reduce(own(), op):totable()
         end
         for dtype in ("float64 float16 bfloat16 int8 int16 int32 int64 uint8"):gmatch("%S+") do
            local sum, last = distributed.all_reduce(own(dtype)), distributed.broadcast(own(dtype), 2)
            found.dtypes[dtype] = { sum, last, distributed.all_gather(own(dtype)) }
         end
         local long = grain.arange(50000) * (rank + 1)
         found.long = { distributed.all_reduce(long:clone()), distributed.all_reduce(long, "max") }
         found.any = distributed.all_reduce(grain.tensor({ rank == 1, false })):totable()
         found.exact = distributed.all_reduce(grain.full({}, 2 ^ 53, { dtype = "int64" }) + 1) - 3 * 2 ^ 53

         local grid = grain.full({ 2, 2 }, rank + 1)
         distributed.all_reduce(grid[{ {}, 1 }])
         distributed.broadcast(grid[{ {}, 2 }], { src = 1 })
         local matrix = grain.arange(4):view(2, 2)
         found.views = { grid, distributed.all_reduce(rank == 1 and matrix:transpose(1, 2) or matrix) }
         found.empty = distributed.all_gather(distributed.all_reduce(grain.zeros(0, 2)))[3].shape

         grain.seed(rank)
         found.weights = distributed.broadcast(grain.chain.Linear(2, 2), 1):flat_parameters()

         local step = grain.compile(function(x)
            return distributed.all_reduce(x * 2) + distributed.all_gather(x + 1)[3]
         end)
         found.compiled = { step(own()), step(own() + 1), step(own() + 2) }
         return found
      ]]
      )
   end)

   local function each_rank(name, check)
      it(name, function()
         for rank = 1, 3 do
            check(results[rank])
         end
      end)
   end

   each_rank("all_reduce combines in each way", function(found)
      local expected =
         { sum = { 6, 9 }, mean = { 2, 3 }, product = { 6, 24 }, min = { 1, 2 }, max = { 3, 4 } }
      assert.same(expected, found.reduced)
   end)

   each_rank("every dtype is served", function(found)
      for dtype, three in pairs(found.dtypes) do
         assert.close({ { 6, 9 }, { 3, 2 }, { { 1, 4 }, { 2, 3 }, { 3, 2 } } }, three, 0)
         assert.equal(dtype, three[3][1].dtype)
      end
      assert.same({ { true, false }, 3 }, { found.any, found.exact:item() })
   end)

   each_rank("a long tensor that does not divide among them is reduced whole", function(found)
      assert.is_true(found.long[1]:equal(grain.arange(50000) * 6))
      assert.is_true(found.long[2]:equal(grain.arange(50000) * 3))
   end)

   each_rank("views are written in place, whatever their layout on each rank", function(found)
      assert.close({ { { 6, 2 }, { 6, 2 } }, { { 0, 4 }, { 5, 9 } } }, found.views, 0)
      assert.same({ 0, 2 }, found.empty)
   end)

   each_rank("a chain can be broadcast", function(found)
      grain.seed(1)
      assert.close(grain.chain.Linear(2, 2):flat_parameters(), found.weights, 0)
   end)

   each_rank("a compiled function repeats its collectives", function(found)
      assert.close({ { 16, 21 }, { 23, 28 }, { 30, 35 } }, found.compiled, 0)
   end)
end)

mpi.describe("a job", function()
   it("ends with a message when its ranks make different calls", function()
      local output, status =
         mpi.run(2, "grain.distributed.all_reduce(grain.ones(2 + grain.distributed.rank()))")
      assert.matches(
         "all_reduce: rank %d is at the sum of float32 [23] on the CPU, but another is not",
         output
      )
      assert.equal(1, status)
   end)

   it("divides a host's cores among its ranks, unless it is told how many threads to use", function()
      local function threads(options, before)
         return (
            mpi.results(2, (before or "") .. " distributed.barrier() return grain.threads()", function(...)
               local ranks, code = ...
               return "env -u GRAIN_THREADS " .. mpi.command(ranks, code, options)
            end)
         )
      end
      local cores = tonumber((system.run("env -u GRAIN_THREADS " .. system.lua("print(grain.threads())"))))
      local half = math.max(1, math.floor(cores / 2))
      assert.same({ half, half }, threads("--bind-to none"))
      assert.same({ half, half }, threads(""))
      assert.same({ 3, 3 }, threads("", "grain.set_threads(3)"))
   end)
end)
