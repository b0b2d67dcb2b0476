-- Turning long work that reports through a callback into an iterator.

local errors = require "grain.core.errors"
local modes = require "grain.ffi.modes"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

--- Tells a pause from a yield in the script's own callbacks.
local PAUSED = {}

--- The work holds tensors from one step to the next, so a `scope` around one step must not free them.
---@param thread thread
---@param ... any
---@return boolean ok, any ...
local function resume(thread, ...)
   return modes.with("scope", 0, coroutine.resume, thread, ...)
end

--- Returns a function that runs `work` until it next calls `pause(report)`, and gives that report. Once the
--- work has ended, the function gives nil and its result. Any other yield is passed on to the caller.
---@param who string
---@param work fun(pause: fun(report: any)): any
---@return fun(): any, any
return function(who, work)
   local result, is_running
   local thread = coroutine.create(function()
      result = work(function(report)
         coroutine.yield(PAUSED, report)
      end)
   end)
   local function resumed(ok, ...)
      local first, report = ...
      if ok and rawequal(first, PAUSED) then
         is_running = false
         return report
      elseif coroutine.status(thread) == "suspended" then
         return resumed(resume(thread, coroutine.yield(...)))
      end
      is_running = false
      if not ok and type(first) == "string" and errors.reason(first) == first then
         errors.raise_verbatim(first) -- the script's line was not on the coroutine's stack
      end
      errors.propagate(ok, first)
      return nil, result
   end
   return function()
      if is_running then
         errors.raise("%s: the last step has not ended yet", who)
      elseif coroutine.status(thread) == "dead" then
         return nil, result
      end
      is_running = true
      return resumed(resume(thread))
   end
end
