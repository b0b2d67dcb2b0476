-- The gradients of each sample's loss, with `vmap`, against torch.func. Arguments choose workloads by name.

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local grain = require "grain"
local report = require "lib.report"
local workloads = require "workloads"

local ROUNDS, TURN = 7, 0.3

---@param name string
---@return bench.Contender eager, bench.Contender compiled
local function load_workload(name)
   local model, inputs, labels = workloads[name]()
   local weights = model:parameter_table()
   local gradients = grain.vmap(function(x, label)
      local logits = grain.functional_call(model, weights, x:unsqueeze(1))
      return grain.grad(grain.cross_entropy(logits, label:unsqueeze(1)), weights)
   end)
   local function entrant(fn)
      return contender.here(function()
         grain.scope(function()
            fn(inputs, labels)
         end)
      end)
   end
   return entrant(gradients), entrant(grain.compile(gradients))
end

local torch = contender.start(contender.KEEP_MEMORY .. " .tools/torch/bin/python bench/per_sample_torch.py")
report.header("workload | eager, ms | compiled, ms | torch.func, ms | eager speed-up | compiled speed-up")
for _, name in ipairs({ "tiny", "mlp", "cnn" }) do
   if report.wanted(name) then
      torch:load(name)
      local as_eager, as_compiled = load_workload(name)
      local eager, compiled, theirs = contender.race({ as_eager, as_compiled, torch }, ROUNDS, TURN)
      report.row(
         name,
         report.milliseconds(eager),
         report.milliseconds(compiled),
         report.milliseconds(theirs),
         report.times(theirs / eager),
         report.times(theirs / compiled)
      )
   end
end
torch:close()
