-- Compares compiled and eager steps of the named workloads, or all: the first step, the later ones, and the
-- difference between their losses. They alternate in one process, so both see the same load on the machine.

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local grain = require "grain"
local median = require("lib.timing").median
local seconds = require("grain.ffi.native").seconds
local training_step = require "training_step"
local workloads = require "workloads"

local TURNS, STEPS_IN_TURN = 5, 5

--- Returns a function that takes a step, and gives its loss and its milliseconds.
---@param name string
---@param wrap function
---@return fun(): number, number
local function stepper(name, wrap)
   grain.seed(1)
   local model, x, y = workloads[name]()
   local step = wrap(training_step(model))
   return function()
      local started = seconds()
      return step(x, y):item(), 1000 * (seconds() - started)
   end
end

---@param step fun(): number, number
---@param losses number[]
---@param times number[]
local function take_turn(step, losses, times)
   for _ = 1, STEPS_IN_TURN do
      losses[#losses + 1], times[#times + 1] = step()
   end
end

print("| workload | first eager step, ms | first compiled step, ms | later speed-up | max loss difference |")
print("|---|--:|--:|--:|--:|")
for _, name in ipairs(arg[1] and arg or require("lib.steps").WORKLOADS) do
   local compiled, eager = stepper(name, grain.compile), stepper(name, assert)
   local found, expected, compiled_times, eager_times, gap = {}, {}, {}, {}, 0
   for _ = 1, TURNS do
      take_turn(compiled, found, compiled_times)
      take_turn(eager, expected, eager_times)
   end
   for i, loss in ipairs(expected) do
      gap = math.max(gap, math.abs(found[i] - loss))
   end
   local speed_up = median(eager_times) / median(compiled_times)
   print(
      ("| %s | %.1f | %.1f | %.2f× | %.2g |"):format(name, eager_times[1], compiled_times[1], speed_up, gap)
   )
end
