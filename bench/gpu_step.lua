-- Times a workload's step on a device, eagerly and compiled. Each line that it prints has
-- the workload, the way and the median milliseconds. With 0 seconds it takes three steps each way.
-- Usage: grain gpu_step.lua WORKLOAD DEVICE SECONDS

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local grain = require "grain"
local make_step = require "gpu_workloads"
local seconds = require("grain.ffi.native").seconds

local name, device, budget = arg[1], arg[2], assert(tonumber(arg[3]))

--- Times a fresh model. Returns its loss at the third step.
---@param way "grain"|"compiled"
---@return number
local function report(way)
   local step = make_step(name, device)
   step = way == "compiled" and grain.compile(step) or step

   -- Reading the last loss waits for the device.
   local function time(steps)
      local started, loss = seconds(), nil
      for _ = 1, steps do
         loss = step()
      end
      loss = loss:item()
      return (seconds() - started) / steps, loss
   end

   local _, first = time(1)
   local each, third = time(2)
   assert(
      third < first or name == "decode",
      ("%s, %s: the loss went from %g to %g"):format(name, way, first, third)
   )
   local samples, deadline = {}, seconds() + budget
   while seconds() < deadline do
      each = time(math.ceil(0.05 / each))
      samples[#samples + 1] = each
   end
   table.sort(samples)
   print(name, way, 1000 * (samples[math.ceil(#samples / 2)] or each))
   io.stdout:flush()
   return third
end

local eager = report("grain")
local compiled = report("compiled")
local agree = math.abs(compiled - eager) <= 1e-3 * eager
assert(agree, ("%s: the third loss is %g eagerly but %g compiled"):format(name, eager, compiled))
