-- The autograd functions besides `backward`: `grad`, `detach`, `no_grad` and anomaly detection.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local gradients = require "grain.ffi.gradients"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local modes = require "grain.ffi.modes"
local ops = require "grain.tensor.ops"
local plans = require "grain.ffi.plans"
local tables = require "grain.tensor.tables"

local is_tensor = handles.is_tensor

local autograd = {}

local CALLABLE = check.callable()

--- Calls `fn(...)` with recording on or off.
---@param on boolean
---@param fn function
---@param ... any
---@return any ...
function autograd.with_grad(on, fn, ...)
   return modes.with("grad", on, fn, ...)
end

--- Calls `fn(...)` with gradient recording off.
---@param fn function
---@param ... any
---@return any ...
function autograd.no_grad(fn, ...)
   check.argument("no_grad", "fn", fn, CALLABLE)
   return modes.with("detached", true, autograd.with_grad, false, fn, ...)
end

--- Calls `fn(...)` with gradient recording on, even inside `no_grad` or a custom op.
---@param fn function
---@param ... any
---@return any ...
function autograd.enable_grad(fn, ...)
   check.argument("enable_grad", "fn", fn, CALLABLE)
   return modes.with("detached", false, autograd.with_grad, true, fn, ...)
end

--- Turns anomaly detection on or off. While it is on, the first op or gradient to give a NaN raises. It is
--- slow.
---@param on boolean
function autograd.set_detect_anomaly(on)
   plans.forbid("call set_detect_anomaly")
   modes.set("anomaly", check.argument("set_detect_anomaly", "on", on, check.boolean()))
end

--- Calls `fn(...)` with anomaly detection on.
---@param fn function
---@param ... any
---@return any ...
function autograd.detect_anomaly(fn, ...)
   check.argument("detect_anomaly", "fn", fn, CALLABLE)
   return modes.with("anomaly", true, fn, ...)
end

---@param value any
---@return any
local function detach(value)
   return (is_tensor(value) or invoke.is_symbol(value)) and ops.detach(value) or value
end

--- Detaches a tensor from the autograd graph. Given nested tables, returns a copy with each tensor detached.
---@generic T
---@param value T
---@return T
function autograd.detach(value)
   return (tables.map("detach", value, detach))
end

local TENSORS = check.list("a tensor or a list of tensors", is_tensor, 1, true)()

---@param value any
---@return boolean
local function is_named(value)
   local names = check.is_plain(value) and check.names(value) or {}
   for name, item in entries(names[1] and value or {}) do
      if type(name) ~= "string" or not is_tensor(item) then
         return false
      end
   end
   return names[1] ~= nil
end

local INPUTS = check.rule(TENSORS.what .. ", or a table of them by name", function(value)
   return TENSORS.test(value) or is_named(value)
end)()

local GRAD = {
   grad_outputs = TENSORS,
   create_graph = check.boolean(false),
   retain_graph = check.boolean(),
   allow_unused = check.boolean(false),
}

---@param value any
---@return grain.Tensor[]
local function as_list(value)
   return is_tensor(value) and { value } or value or {}
end

--- Returns the gradient of `outputs` with respect to each of `inputs`. It changes no tensor's `grad` field.
--- For a table of inputs by name, it returns one table with those names.
---@param outputs grain.Tensor|grain.Tensor[]
---@param inputs grain.Tensor|grain.Tensor[]|table<string, grain.Tensor>
---@param options? table grad_outputs, create_graph, retain_graph, allow_unused
---@return any ...
function autograd.grad(outputs, inputs, options)
   local ys = as_list(check.argument("grad", "outputs", outputs, TENSORS))
   local names = is_named(check.argument("grad", "inputs", inputs, INPUTS)) and check.names(inputs)
   local xs = names and {} or as_list(inputs)
   for i, name in ipairs(names or {}) do
      xs[i] = inputs[name]
      if not xs[i].requires_grad then
         errors.raise("grad: input '%s' does not require gradients", name)
      end
   end
   local given = check.options("grad", options, GRAD)
   local seeds = as_list(given.grad_outputs)
   if #seeds > 0 and #seeds ~= #ys then
      errors.raise("grad: there are %d outputs but %d grad_outputs", #ys, #seeds)
   end
   local retain_graph = given.retain_graph or (given.create_graph and given.retain_graph == nil)
   local grads = gradients.backward(ys, seeds, xs, retain_graph, given.create_graph)
   for i = 1, given.allow_unused and 0 or #xs do
      if not grads[i] then
         errors.raise(
            "grad: the outputs do not depend on input %s; allow_unused = true gives nil for it",
            names and ("'%s'"):format(names[i]) or i
         )
      end
   end
   if not names then
      return check.results("grad", grads, #xs)
   end
   local by_name = {}
   for i, name in ipairs(names) do
      by_name[name] = grads[i]
   end
   return by_name
end

return autograd
