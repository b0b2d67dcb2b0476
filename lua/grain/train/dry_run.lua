-- A dry run of the script's own functions, after which training goes on as if they had not run.
--
-- Their writes to tensors and to Lua variables are undone. They are stopped before anything that cannot be
-- undone, such as printing or advancing an iterator.

local Monitor = require "grain.compile.monitor"
local Reachability = require "grain.compile.reachability"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local no_yield = require "grain.core.no_yield"
local plans = require "grain.ffi.plans"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

--- Used when the Lua state is not searched: every iterator and coroutine counts as older than the call.
local UNSEARCHED = {
   finders = {},
   names = setmetatable({}, {
      __index = function()
         return "?"
      end,
   }),
}

--- Returns the result of `fn`, or nil if it raised or was stopped; and whether it changed the Lua state.
---@param model grain.Chain whose modes `fn` may change
---@param roots? table all that leads to the Lua state that `fn` may change; nil if it is known to change none
---@param fn function
---@return any result, boolean changed
return function(model, roots, fn)
   local reach, modes = roots and Reachability.new(), {}
   if reach then
      reach:add(roots, "")
   end
   local monitor = Monitor.new(reach or UNSEARCHED, function(...)
      if reach then
         reach:add(...)
      end
   end)
   monitor.allows_random = true
   local chains = members.chains(model)
   for i, chain in ipairs(chains) do
      local state = members.state(chain)
      modes[i] = { state.training, state.wants_training, state.stays_in_eval }
   end
   local ok, result = plans.dry_run(function()
      handles.set_tracing(Monitor.without_hook)
      return monitor:run(no_yield, "fit", fn)
   end)
   handles.set_tracing(nil)
   for i, chain in ipairs(chains) do
      local state = members.state(chain)
      state.training, state.wants_training, state.stays_in_eval = unpack(modes[i], 1, 3)
   end
   local changed = reach ~= nil and reach.snapshot:changed(false) ~= nil
   if reach and changed then
      reach.snapshot:restore()
   end
   errors.propagate(ok or not errors.is_interruption(result), result)
   return ok and result or nil, changed
end
