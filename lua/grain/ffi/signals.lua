-- Handling signals: turning Ctrl-C into a Lua error, and deferring Ctrl-C and SIGTERM.
--
-- The error is raised by an op, or by a debug hook in the user's code. It is never raised between two lines
-- of grain's own Lua, so grain always gets to undo `no_grad`, a scope or a trace.

local C = require "grain.ffi.library"
local errors = require "grain.core.errors"
local ffi = require "ffi"

local signals = {}

local NAMES = { [C.GRB_INT] = "INT", [C.GRB_TERM] = "TERM" }

--- LuaJIT has one hook for all coroutines, so any will do to name the state. C forgets the address
--- when the state closes.
local any_coroutine = coroutine.create(print)
local lua_state = ffi.gc(ffi.cast("void *", tonumber(("%p"):format(any_coroutine))), function(address)
   C.grb_forget_hook(address)
   return any_coroutine
end)
local waits = 0

--- Clears a pending Ctrl-C. Returns true if there was one that no op had handled.
---@return boolean
local function answer()
   waits = 0
   C.grb_hook_after(0)
   return C.gr_take_interrupt()
end

local function on_hook()
   local frame = debug.getinfo(2, "Sl")
   if not errors.is_users(frame) then
      -- Ever more rarely, so as not to slow down a long stretch of grain's own Lua.
      waits = waits + 1
      C.grb_hook_after(1 + waits / 64)
   elseif answer() then
      errors.raise("interrupted")
   end
end

--- Installs the Ctrl-C hook, unless a debugger has its own. Then only ops can be interrupted.
local function lend_hook()
   local current = debug.gethook()
   if current and current ~= on_hook then
      C.grb_forget_hook(lua_state)
   elseif not current then
      debug.sethook(on_hook, "", 2 ^ 30)
      C.grb_borrow_hook(lua_state)
   end
end

--- Calls `fn(...)` under a debug hook, and then puts back the one that was there, be it Lua's or the host's.
---@param hook function
---@param events string
---@param fn function
---@param ... any
---@return any ...
function signals.with_hook(hook, events, fn, ...)
   local previous, mask, count = debug.gethook()
   local external = type(previous) == "string" and C.grb_get_hook(lua_state)
   local function restore(...)
      debug.sethook(not external and previous or nil, mask, count)
      if external then
         C.grb_set_hook(lua_state, external)
      end
      return errors.propagate(...)
   end
   return restore(pcall(function(...)
      debug.sethook(hook, events)
      return fn(...)
   end, ...))
end

--- From now on Ctrl-C raises "interrupted". Any earlier one is forgotten.
---@param patient boolean without it, the process ends if compiled Lua code fails to notice
function signals.catch(patient)
   answer()
   C.grb_was_interrupted()
   lend_hook()
   C.grb_catch_interrupts(patient)
end

--- Whether Ctrl-C has interrupted since this was last asked. One still on its way is withdrawn.
---@return boolean
function signals.was_interrupted()
   answer()
   return C.grb_was_interrupted()
end

local function stop_deferring()
   C.grb_defer_signals(false)
end

---@param token ffi.cdata*
---@param ... any what pcall returned
---@return any ...
local function finish(token, ...)
   ffi.gc(token, nil)
   stop_deferring()
   return errors.propagate(...)
end

--- Calls `fn(...)` with SIGINT and SIGTERM deferred. A second Ctrl-C interrupts at once.
---@param fn function
---@param ... any
---@return any ...
function signals.deferring(fn, ...)
   lend_hook()
   C.grb_defer_signals(true)
   -- The finalizer is for a coroutine that is abandoned in `fn`.
   return finish(ffi.gc(ffi.new("char[1]"), stop_deferring), pcall(fn, ...))
end

--- The signal that the latest `deferring` has noted and that has not been delivered.
---@return "INT"|"TERM"|nil
function signals.pending()
   return NAMES[C.grb_noted_signal()]
end

--- Ends the process as that signal does, so that a shell or a scheduler sees the cause.
---@param name "INT"|"TERM"
function signals.die_of(name)
   C.grb_die_of(name == "INT" and C.GRB_INT or C.GRB_TERM)
end

--- Does what the signal would have done. With nil, does nothing.
---@param name "INT"|"TERM"|nil
function signals.deliver(name)
   if name == "TERM" then
      signals.die_of(name)
   elseif name then
      C.grb_forget_signal()
      errors.raise("interrupted")
   end
end

return signals
