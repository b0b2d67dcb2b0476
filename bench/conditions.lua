-- Compiled steps under other conditions, each beside the usual ones or beside PyTorch.
-- Usage: grain conditions.lua threads|batch|busy|avx2|bfloat16 [WORKLOAD...]

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local grain = require "grain"
local report = require "lib.report"
local steps = require "lib.steps"

local ROUNDS, TURN = 5, 0.2
local USUAL, TORCH = { "grain", "compiled" }, { "torch", "eager", env = contender.KEEP_MEMORY }
local TORCH_ON_AVX2 = "ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2"

local workloads = arg[2] and { unpack(arg, 2) } or steps.WORKLOADS
local milliseconds, times = report.milliseconds, report.times

--- Prints a row for each workload, with both entries' times and the first's over the second's.
local function compare(names, first, second)
   for _, name in ipairs(names) do
      local both = steps.start(name, { first, second })
      local slow, fast = contender.race(both, ROUNDS, TURN)
      steps.finish(both)
      report.row(name, milliseconds(slow), milliseconds(fast), times(slow / fast))
   end
end

local conditions = {}

function conditions.threads()
   report.header("workload | one thread, ms | two threads, ms | speed-up")
   compare(
      workloads,
      { "grain", "compiled", env = "GRAIN_THREADS=1" },
      { "grain", "compiled", env = "GRAIN_THREADS=2" }
   )
end

function conditions.batch()
   report.header(
      "workload | time, ms | 10× batch, ms | time ratio | peak memory, MB | 10× batch, MB | memory ratio"
   )
   for _, name in ipairs(workloads) do
      local both = steps.start(name, { USUAL, { "grain", "compiled", "10" } })
      local time, long_time = contender.race(both, 3, 2 * TURN)
      local memory, more_memory = steps.finish(both)
      report.row(
         name,
         milliseconds(time),
         milliseconds(long_time),
         times(long_time / time),
         report.figure(memory),
         report.figure(more_memory),
         times(more_memory / memory)
      )
   end
end

function conditions.busy()
   local spinner = contender.start("sh -c 'while :; do :; done'")
   local function crowded(other)
      return {
         time = function(_, budget)
            spinner:signal("CONT")
            local each = other:time(budget)
            spinner:signal("STOP")
            return each
         end,
      }
   end
   spinner:signal("STOP")
   report.header(
      "workload | grain, ms | one core busy, ms | slow-down | PyTorch, ms | one core busy, ms | slow-down"
   )
   for _, name in ipairs(workloads) do
      local both = steps.start(name, { USUAL, TORCH })
      local field = { both[1], crowded(both[1]), both[2], crowded(both[2]) }
      local ours, ours_crowded, theirs, theirs_crowded = contender.race(field, 3, TURN)
      steps.finish(both)
      report.row(
         name,
         milliseconds(ours),
         milliseconds(ours_crowded),
         times(ours_crowded / ours),
         milliseconds(theirs),
         milliseconds(theirs_crowded),
         times(theirs_crowded / theirs)
      )
   end
   spinner:close()
end

function conditions.avx2()
   if grain.instruction_set() ~= "avx512" then
      print(("Not measured: grain runs its %s kernels here, not AVX-512."):format(grain.instruction_set()))
      return
   end
   report.header("workload | PyTorch, ms | grain, ms | speed-up over PyTorch")
   local torch = { "torch", "eager", env = TORCH.env .. " " .. TORCH_ON_AVX2 }
   compare(workloads, torch, { "grain", "compiled", env = "GRAIN_ISA=avx2" })
end

--- gpt's loss on a fresh batch, after learning for a while that each id follows the one below it.
---@param precision? string
---@return number
local function validation_loss(precision)
   grain.seed(1)
   local model, x = require("workloads").gpt()
   local step = grain.compile(require "training_step"(model, precision))
   local function batch()
      local ids = grain.randint(0, 65, x.shape)
      return ids, (ids + 1) % 65
   end
   for _ = 1, 40 do
      step(batch())
   end
   local ids, labels = batch()
   return grain.cross_entropy(model(ids), labels, { axis = -1 }):item()
end

function conditions.bfloat16()
   if not report.processor("flags"):find("avx512_bf16") then
      print("Not measured: this processor has no AVX-512 BF16 instructions.")
      return
   end
   report.header("workload | float32, ms | bfloat16, ms | speed-up")
   compare({ "gpt" }, USUAL, { "grain", "compiled", "1", "bfloat16" })
   local sentence = "\nAfter 40 steps the validation loss is %.4f in float32, and %.4f in bfloat16."
   print(sentence:format(validation_loss(), validation_loss("bfloat16")))
end

assert(conditions[arg[1]], "name one of threads, batch, busy, avx2 and bfloat16")()
