-- Gradient hooks. runtime/autograd/hooks.h keeps their places in the graph.

local errors = require "grain.core.errors"
local gradients = require "grain.ffi.gradients"
local handles = require "grain.ffi.handles"
local tables = require "grain.tensor.tables"
local upcalls = require "grain.core.upcalls"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

---@param value any
---@return string
local function describe(value)
   return handles.is_tensor(value) and ("shape %s on %s"):format(tables.shape_text(value.shape), value.device)
      or errors.describe(value)
end

--- The hook gets a copy, since other tensors may share the gradient's memory.
---@param hook function
---@param grad grain.Tensor
---@return grain.Tensor
local function run(hook, grad)
   local copy = grad:clone()
   local result = hook(copy)
   if result ~= nil and describe(result) ~= describe(grad) then
      errors.raise(
         "backward: a hook must return nil or a gradient of %s, not %s",
         describe(grad),
         describe(result)
      )
   end
   return result or copy
end

--- Adds a hook to `x`, and returns the function that removes it.
---@param x grain.Tensor
---@param hook function?
---@return fun()
return function(x, hook)
   local tracer, target = upcalls.tracer, setmetatable({ x }, { __mode = "v" })
   local token = gradients.add_hook(x, function(grads)
      if hook and upcalls.tracer and upcalls.tracer ~= tracer then
         upcalls.tracer.uses(hook, "a gradient hook") -- it is older than the trace, whose plan depends on it
      end
      return { hook and run(hook, grads[1]) or grads[1] }
   end)
   -- An in-place op may have left the hook on a node that `x` no longer has, so it is also disarmed.
   return function()
      hook = nil
      if target[1] then
         gradients.remove_hook(target[1], token)
      end
   end
end
