-- Running a recorded statement on a scope of variables.

local grain = require "grain"

local statements = {}

local function weights(y)
   return ((grain.arange(y:numel()) * 7 % 11 - 4) / 4):view_as(y):to(y.dtype)
end

--- The gradients that generate.py's function of this name takes.
local function gradients(candidates, leaves, how)
   local outputs, seeds, found = {}, {}, {}
   for _, y in ipairs(candidates) do
      local seed = weights(y)
      if y.requires_grad then -- not after a constant overwrote it, where PyTorch has a gradient of zero
         outputs[#outputs + 1], seeds[#seeds + 1] = y, seed
      end
   end
   if #outputs > 0 and how == "backward" then
      local total = 0
      for i, y in ipairs(outputs) do
         total = total + (y * seeds[i]):sum()
      end
      total:backward()
   elseif #outputs > 0 then
      local options =
         { grad_outputs = seeds, retain_graph = true, create_graph = how == "create", allow_unused = true }
      found = { grain.grad(outputs, leaves, options) }
   end
   for i, leaf in ipairs(leaves) do
      found[i] = (found[i] or leaf.grad or leaf:zeros_like()):clone()
   end
   return unpack(found)
end

function statements.new_scope()
   return { grain = grain, gradients = gradients }
end

--- Runs a step, and returns a list of its results.
function statements.execute(step, scope)
   local source = step.op == "x[key] = value" and step.code or "return " .. step.code
   return { assert(load(source, source, "t", scope))() }
end

--- The records of the variables that a step makes.
function statements.made_by(step)
   return step.writes and {} or step.results
end

return statements
