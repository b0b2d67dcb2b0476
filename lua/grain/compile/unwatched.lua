-- Compiling a function that runs only grain's own code, from one tensor to another.
--
-- `compile` watches every call of a function and searches all that it can reach, which takes as long as many
-- eager calls. grain's code needs neither, so here a trace costs little more than one call. In return the
-- caller must drop the function when a chain that it uses changes.

local errors = require "grain.core.errors"
local plans = require "grain.ffi.plans"
local scopes = require "grain.tensor.scope"
local upcalls = require "grain.core.upcalls"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local function ignore() end

---@type grain.Tracer
local TRACER = { called = ignore, assigned = ignore, reads = ignore, uses = ignore }

---@class grain.Unwatched
---@field fn fun(x: grain.Tensor): grain.Tensor
---@field handle ffi.cdata*? its plan
local Unwatched = {}
Unwatched.__index = Unwatched

---@param fn fun(x: grain.Tensor): grain.Tensor
---@return grain.Unwatched
function Unwatched.new(fn)
   return setmetatable({ fn = fn }, Unwatched)
end

--- The result, or nil if there is no plan that fits the call.
---@param x grain.Tensor
---@return grain.Tensor?
function Unwatched:replay(x)
   local results = self.handle and plans.may_compile() and plans.replay(self.handle, { x }, false)
   return results and results[1] or nil
end

--- Calls the function, and keeps a plan of the call in place of the last.
---@param x grain.Tensor
---@return grain.Tensor
function Unwatched:trace(x)
   if upcalls.tracer or not plans.may_compile() then
      return (self.fn(x))
   end
   self:free()
   local ok, results = pcall(scopes.strict, function()
      local alias = plans.begin({ x })[1]
      upcalls.tracer = TRACER
      return plans.declare({ self.fn(alias) })
   end)
   upcalls.tracer = nil
   self.handle = plans.finish(ok)
   errors.propagate(ok, results)
   return results[1]
end

--- Frees the plan now, with the tensors that it holds.
function Unwatched:free()
   local handle = self.handle
   self.handle = nil
   if handle then
      plans.free(handle)
   end
end

return Unwatched
