-- How much faster `fit` is on two ranks than on one, each with one thread on a core of its own.
-- Usage: grain scaling.lua [WORKLOAD [SECONDS [ROUNDS]]]

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local grain = require "grain"
local median = require("lib.timing").median

local BATCHES_PER_EPOCH = 8

--- Prints the median seconds of a step. It is what mpirun runs.
---@param workload string
---@param budget number
---@param copies number of the workload's batch in one batch here
---@param compile boolean
local function measure(workload, budget, copies, compile)
   grain.seed(1)
   local model, x, y = require("workloads")[workload]()
   local size = x:size(1) * copies
   local rows = grain.arange(size * BATCHES_PER_EPOCH) % x:size(1)
   local spent, times = 0, {}
   grain.fit(model, {
      data = grain.data.loader({ x[rows], y[rows] }, { batch_size = size, shuffle = true }),
      loss = grain.cross_entropy,
      optimizer = grain.optim.Adam(model),
      epochs = 1e6,
      compile = compile,
      progress = false,
      on_epoch = function(row)
         spent = spent + row.seconds
         times[#times + 1] = row.epoch > 1 and row.seconds / BATCHES_PER_EPOCH or nil
         return spent > budget and #times >= 3 and "stop"
      end,
   })
   print(median(times))
end

if arg[1] == "--rank" then
   return measure(arg[2], assert(tonumber(arg[3])), assert(tonumber(arg[4])), arg[5] == "compiled")
end

local workload, budget, rounds = arg[1] or "cnn", tonumber(arg[2] or 1), tonumber(arg[3] or 5)

--- The seconds of a step; of the slowest, if the ranks are told to ignore each other.
---@param ranks integer
---@param copies integer
---@param mode string
---@param together boolean
---@return number
local function time(ranks, copies, mode, together)
   local settings = "GRAIN_THREADS=1 GRAIN_DISTRIBUTED=" .. (together and 1 or 0)
   local launch = "mpirun --allow-run-as-root --bind-to core -n " .. ranks
   local rank = ("luajit '%s' --rank %s %g %d %s"):format(arg[0], workload, budget, copies, mode)
   local pipe = assert(io.popen(table.concat({ settings, launch, rank }, " ")))
   local slowest = 0
   for line in pipe:lines() do
      slowest = math.max(slowest, assert(tonumber(line), line))
   end
   pipe:close()
   return assert(slowest > 0 and slowest, "mpirun failed")
end

print(("Throughput on %s, relative to one rank. Medians of %d rounds.\n"):format(workload, rounds))
print(
   "| Step | One rank, ms | Two ranks, half a batch each | Two ranks, a batch each | Two independent runs |"
)
print("|---|---|---|---|---|")
for _, mode in ipairs({ "eager", "compiled" }) do
   local alone, shared, each, apart = {}, {}, {}, {}
   for round = 1, rounds do
      alone[round] = time(1, 1, mode, true)
      shared[round] = alone[round] / time(2, 1, mode, true)
      each[round] = 2 * alone[round] / time(2, 2, mode, true)
      apart[round] = 2 * alone[round] / time(2, 1, mode, false)
   end
   print(
      ("| %s | %.1f | %.2f× | %.2f× | %.2f× |"):format(
         mode,
         1000 * median(alone),
         median(shared),
         median(each),
         median(apart)
      )
   )
end
