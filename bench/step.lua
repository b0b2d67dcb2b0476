-- A workload's step in grain, as a contender.
-- A load's fields are WORKLOAD eager|compiled [COPIES OF THE BATCH [AUTOCAST'S DTYPE]].

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local grain = require "grain"
local timing = require "lib.timing"
local training_step = require "training_step"
local workloads = require "workloads"

--- Returns the function to time, and the number of parameters.
local function load(name, way, copies, precision)
   grain.seed(1)
   local model, x, y = workloads[name]()
   local xs, ys, parameters = {}, {}, 0
   for i = 1, tonumber(copies or 1) do
      xs[i], ys[i] = x, y
   end
   x, y = grain.cat(xs), grain.cat(ys)
   for _, parameter in ipairs(model:parameters()) do
      parameters = parameters + parameter:numel()
   end
   local step = training_step(model, precision)
   step = way == "compiled" and grain.compile(step) or step
   step(x, y)
   return function()
      step(x, y)
   end, parameters
end

timing.serve(load)
