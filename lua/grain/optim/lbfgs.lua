-- L-BFGS (Nocedal, 1980), on all the parameters as one vector. It reads tensor values, so cannot be compiled.

local FlatParameters = require "grain.optim.flat_parameters"
local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local line_search = require "grain.optim.line_search"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local LOSS = check.rule("a tensor of one element", function(value)
   return check.tensor().test(value) and value:numel() == 1
end)()

---@param a grain.Tensor
---@param b grain.Tensor
---@return number
local function dot(a, b)
   return (a * b):sum():item()
end

---@param x grain.Tensor
---@return number
local function largest(x)
   return x:abs():max():item()
end

---@param parameter grain.Tensor
---@return grain.Tensor?
local function gradient_of(parameter)
   return parameter.grad
end

--- Adds the last step and its change of gradient to the history, unless their curvature is not positive.
---@param memory table
---@param gradient grain.Tensor
---@param size integer
local function update_history(memory, gradient, size)
   local change = gradient - memory.gradient
   local curvature = dot(change, memory.move)
   if curvature > 1e-10 then
      table.insert(memory, { move = memory.move, change = change:keep(), curvature = curvature })
      memory.scale = curvature / dot(change, change)
   end
   while #memory > size do
      table.remove(memory, 1)
   end
end

--- Minus the gradient times the inverse Hessian that the memory implies: the two-loop recursion.
---@param memory table
---@param gradient grain.Tensor
---@return grain.Tensor
local function direction_from(memory, gradient)
   local direction, shares = -gradient, {}
   for i = #memory, 1, -1 do
      shares[i] = dot(memory[i].move, direction) / memory[i].curvature
      direction:sub_(memory[i].change * shares[i])
   end
   direction:mul_(memory.scale or 1)
   for i, pair in ipairs(memory) do
      direction:add_(pair.move * (shares[i] - dot(pair.change, direction) / pair.curvature))
   end
   return direction
end

--- Returns the loss before any move.
---@param group grain.Group
---@param o table the options
---@param memory table what lasts between calls
---@param closure function
---@return grain.Tensor
local function minimize(group, o, memory, closure)
   local flat = FlatParameters.new(group)
   flat:adapt(memory)
   local budget, first_loss = o.max_eval or math.floor(o.max_iter * 5 / 4), nil
   local function evaluate()
      local loss = check.argument("LBFGS", "the closure's result", autograd.with_grad(true, closure), LOSS)
      budget, first_loss = budget - 1, first_loss or loss
      return { loss = loss:item(), gradient = flat:join(gradient_of) }
   end

   local here = evaluate()
   for iteration = 1, o.max_iter do
      if here.gradient:numel() == 0 or largest(here.gradient) <= o.tolerance_grad then
         break
      end
      ops.check_gradients(group.parameters)
      local length = memory.move and o.lr or o.lr * math.min(1, 1 / here.gradient:abs():sum():item())
      if memory.move then
         update_history(memory, here.gradient, o.history_size)
      end
      local start, direction = flat:values(), direction_from(memory, here.gradient)
      local origin = check.merge(here, { at = 0, slope = dot(here.gradient, direction) })
      local descends = origin.slope <= -o.tolerance_change
      if descends and o.line_search_fn then
         local function probe(at)
            flat:set_values(start + direction * at)
            local point = evaluate()
            point.at, point.slope = at, dot(point.gradient, direction)
            return point
         end
         local resolution = 1e-9 / largest(direction)
         here =
            line_search({ origin = origin, probe = probe, probes = budget, resolution = resolution }, length)
         length = here.at
      end
      memory.move, memory.gradient = (direction * length):keep(), origin.gradient:keep()
      if not descends then
         break
      end
      flat:set_values(start + memory.move)
      if not o.line_search_fn and iteration < o.max_iter then
         here = evaluate()
      end
      local stalled = largest(memory.move) <= o.tolerance_change
         or math.abs(here.loss - origin.loss) < o.tolerance_change
      if stalled or budget <= 0 then
         break
      end
   end
   return first_loss --[[@as grain.Tensor]]
end

local LBFGS = optimizer.define({
   name = "LBFGS",
   options = {
      lr = check.nonnegative(1),
      max_iter = check.count(20),
      max_eval = check.count(),
      tolerance_grad = check.nonnegative(1e-7),
      tolerance_change = check.nonnegative(1e-9),
      history_size = check.count(100),
      line_search_fn = check.one_of({ "strong_wolfe" }),
   },
   minimize = minimize,
})

return { LBFGS = LBFGS }
