-- Tracing a plan and replaying it.

local C = require "grain.ffi.library"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local modes = require "grain.ffi.modes"

local state, check, ids = handles.state, handles.check, handles.ids

-- The FFI takes memory when it first looks a function up, and these must work without any.
local end_trace, has_failed, clear_error = C.grb_trace_end, C.gr_failed, C.gr_clear_error

local plans = {}

---@return boolean
function plans.is_tracing()
   return (C.grb_is_tracing())
end

--- False inside a trace, while looking for NaNs, and where ops must be seen: a compiled function then just
--- runs.
---@return boolean
function plans.may_compile()
   return not (C.grb_is_tracing() or modes.get("anomaly") or modes.get("eager"))
end

--- Raises, while tracing, that a compiled function cannot do this.
---@param action string
function plans.forbid(action)
   check(C.grb_untraced(action))
end

local in_dry_run = false

--- As `forbid`, for an action that a dry run could not undo either.
---@param action string
function plans.forbid_effect(action)
   if in_dry_run then
      errors.raise("a trial run cannot %s", action)
   end
   plans.forbid(action)
end

--- As `pcall(fn)`, which must not yield; but then undoes all that its ops wrote to older tensors.
---@param fn function
---@return boolean ok, any result
function plans.dry_run(fn)
   local undo = C.grb_journal_undo
   C.grb_journal_begin()
   in_dry_run = true
   local ok, result = modes.try("eager", true, fn)
   in_dry_run = false
   undo()
   return ok, result
end

--- Call this just inside a new scope. Returns the tensors to use in place of the arguments.
---@param arguments grain.Tensor[]
---@return grain.Tensor[]
function plans.begin(arguments)
   return handles.results(check(C.grb_trace_begin(state, ids(arguments), #arguments)))
end

--- Returns the tensors to hand on in place of the results.
---@param results grain.Tensor[]
---@return grain.Tensor[]
function plans.declare(results)
   return handles.results(check(C.grb_trace_results(state, ids(results), #results)))
end

--- Calls `fn`, which must not yield, outside any trace or scope. The tensors that it makes count as older
--- than the trace, so a replay uses them as it finds them.
---@param fn function
function plans.outside_trace(fn)
   handles.nursery = nil -- nor are they temporaries
   C.grb_trace_suspend(true)
   local ok, problem = modes.try("scope", 0, fn)
   C.grb_trace_suspend(false)
   errors.propagate(ok, problem)
end

--- Ends the trace, once the scope has closed. Without memory for its arena there is no plan.
---@param keep boolean
---@return ffi.cdata*?
function plans.finish(keep)
   local handle = end_trace(keep)
   if handle ~= nil then
      return ffi.gc(handle, C.grb_free_plan)
   elseif has_failed() then
      clear_error()
   end
end

---@param handle ffi.cdata*
function plans.free(handle)
   C.grb_free_plan(ffi.gc(handle, nil))
end

--- Gives plans that never run at the same time one arena, as large as the largest needs.
---@param list { handle: ffi.cdata*? }[]
function plans.share_arenas(list)
   ---@type any
   local array = ffi.new("gr_plan *[?]", #list)
   for i, plan in ipairs(list) do
      array[i - 1] = plan.handle
   end
   C.grb_share_arenas(state, array, #list)
end

--- Returns the results; or nil, having changed nothing, if the plan does not fit this call.
---@param handle ffi.cdata*
---@param arguments grain.Tensor[]
---@param is_dry_run boolean changes nothing, and lists the effects after the results
---@return grain.Tensor[]?
function plans.replay(handle, arguments, is_dry_run)
   handles.safe_point()
   local count = C.grb_replay(state, handle, ids(arguments), #arguments, is_dry_run)
   return count ~= C.GRB_MISMATCH and handles.results(check(count)) or nil
end

--- What a call may change besides its results, as a list with holes, and its length.
---@param handle ffi.cdata*
---@param arguments grain.Tensor[]
---@return grain.Tensor[], integer
function plans.effects(handle, arguments)
   local count = check(C.grb_plan_effects(state, handle, ids(arguments), #arguments))
   return handles.results(count), count
end

---@param handle ffi.cdata*
---@return string
function plans.explain(handle)
   local made = C.grb_explain(handle)
   local text = made ~= nil and ffi.string(made) or ""
   C.grb_free_text(made)
   return text
end

return plans
