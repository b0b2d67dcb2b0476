-- Checking gradients against central differences, in float64.

local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local is_tensor = handles.is_tensor

local MISMATCH = "for element %s of %s, backward gives %.6g but differences give %.6g (output element %d)"
local MOST_INPUTS = 250
local INPUTS = check.rule(("a list of at most %d arguments"):format(MOST_INPUTS), function(value)
   return check.is_plain(value) and table.maxn(value) <= MOST_INPUTS
end)()
local OPTIONS = { eps = check.positive(1e-6), atol = check.nonnegative(1e-5), rtol = check.nonnegative(1e-3) }

---@param value any
---@return boolean
local function is_float(value)
   return is_tensor(value) and value.dtype:find("float") ~= nil
end

--- Every floating-point element among the results, nested tables included, as one vector.
---@param ... any
---@return grain.Tensor
local function joined(...)
   local parts = {}
   members.search({ ... }, function(value)
      parts[#parts + 1] = is_float(value) and value:flatten():to("float64") or nil
   end)
   if #parts == 0 then
      errors.raise("gradcheck: the function returned no floating-point tensor")
   end
   return ops.cat(parts, 1)
end

--- For each variable, the matrix of d(output)/d(element) that backward gives.
---@param y grain.Tensor
---@param variables grain.Tensor[]
---@return grain.Tensor[]
local function backward_jacobians(y, variables)
   local jacobians = {}
   for i, x in ipairs(variables) do
      jacobians[i] = ops.zeros({ y:numel(), x:numel() }, { dtype = "float64", device = x.device })
   end
   for row = 1, y.requires_grad and y:numel() or 0 do
      local grads = { autograd.grad(y[row], variables, { retain_graph = true, allow_unused = true }) }
      for i, grad in entries(grads) do
         jacobians[i][row] = grad:flatten()
      end
   end
   return jacobians
end

---@param evaluate fun(): grain.Tensor
---@param x grain.Tensor row-major
---@param outputs integer
---@param eps number
---@return grain.Tensor
local function difference_jacobian(evaluate, x, outputs, eps)
   local elements = x:detach():flatten()
   local jacobian = ops.zeros({ outputs, x:numel() }, { dtype = "float64", device = x.device })
   for i = 1, x:numel() do
      local value = elements:item(i)
      elements[i] = value + eps
      local above = evaluate():detach()
      elements[i] = value - eps
      jacobian[{ {}, i }] = (above - evaluate():detach()) / (2 * eps)
      elements[i] = value
   end
   return jacobian
end

--- The positions of an element, from its index in the flattened tensor.
---@param index integer
---@param shape integer[]
---@return string
local function positions(index, shape)
   local place = {}
   for axis = #shape, 1, -1 do
      place[axis], index = index % shape[axis] + 1, math.floor(index / shape[axis])
   end
   return "{ " .. table.concat(place, ", ") .. " }"
end

--- Float64 copies of the function's chain and arguments, and the named leaves among them.
---@param fn any
---@param inputs any[]
---@return any fn, any[] arguments, grain.Tensor[] variables, string[] names
local function in_float64(fn, inputs)
   local arguments, variables, names = {}, {}, {}
   for i = 1, table.maxn(inputs) do
      local input = inputs[i]
      arguments[i] = input
      if is_float(input) then
         arguments[i] = input:detach():to("float64"):contiguous():clone()
         arguments[i].requires_grad = true
         variables[#variables + 1], names[#names + 1] = arguments[i], "input " .. i
      end
   end
   if members.is_chain(fn) then
      fn = fn:clone():to("float64")
      for name, parameter in fn:named_parameters() do
         if parameter.requires_grad then
            native.replace_data(parameter, parameter:detach():contiguous())
            variables[#variables + 1], names[#names + 1] = parameter, name
         end
      end
   end
   return fn, arguments, variables, names
end

--- Compares the gradients of `fn(unpack(inputs))` with finite differences, for each floating-point input, and
--- for each parameter if `fn` is a chain. It works on float64 copies. On a mismatch it raises an error that
--- names the worst element.
---@param fn function|grain.Chain
---@param inputs any[]
---@param options? { eps?: number, atol?: number, rtol?: number }
---@return true
local function gradcheck(fn, inputs, options)
   check.argument("gradcheck", "fn", fn, check.callable())
   check.argument("gradcheck", "inputs", inputs, INPUTS)
   local given = check.options("gradcheck", options, OPTIONS)
   local subject, arguments, variables, names = in_float64(fn, inputs)
   if #variables == 0 then
      errors.raise("gradcheck: there is no floating-point input or parameter to check")
   end
   local function evaluate()
      return joined(autograd.with_grad(true, subject, unpack(arguments, 1, table.maxn(arguments))))
   end

   local worst, message = 0, nil
   for i, found in ipairs(backward_jacobians(evaluate(), variables)) do
      local expected = difference_jacobian(evaluate, variables[i], found:size(1), given.eps)
      local excess = ((found - expected):abs() - (expected:abs() * given.rtol + given.atol)):flatten()
      local index = excess:numel() > 0 and excess:argmax():item()
      local size = index and excess:item(index + 1) or 0
      if size > worst or size ~= size then
         local columns = found:size(2)
         local row, column = math.floor(index / columns) + 1, index % columns + 1
         worst = size
         message = MISMATCH:format(
            positions(column - 1, variables[i].shape),
            names[i],
            found:item(row, column),
            expected:item(row, column),
            row
         )
      end
   end
   if message then
      errors.raise("gradcheck: %s", message)
   end
   return true
end

return { gradcheck = gradcheck }
