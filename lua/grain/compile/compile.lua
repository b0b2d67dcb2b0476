-- `grain.compile`: trace a function once for each signature of its arguments, then replay the plan in C.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local plans = require "grain.ffi.plans"
local printing = require "grain.core.printing"
local pytree = require "grain.compile.pytree"
local trace = require "grain.compile.trace"
local upcalls = require "grain.core.upcalls"

local MOST_PLANS, TRACES_BEFORE_WARNING = 8, 12
local OPTIONS = { check = check.boolean(false) }
local STATE, NONE = {}, {}

---@class grain.CompiledState
---@field fn function
---@field checks boolean
---@field plans grain.Plan[] the latest used first
---@field traces integer
---@field calls integer

---@param found grain.Tensor?
---@param expected grain.Tensor?
---@return boolean
local function agree(found, expected)
   if not (found and expected) then
      return found == expected
   end
   local tolerance = found.dtype:find("float16") and 1e-2 or found.dtype:find("float") and 1e-4 or 0
   return table.concat(found.shape, "x") == table.concat(expected.shape, "x")
      and found:allclose(expected, { rtol = tolerance, atol = tolerance / 10, equal_nan = true })
end

--- For `check = true`: traces the call again, and raises unless it matches a dry run of the plan.
---@param fn function
---@param plan grain.Plan
---@param arguments table
---@param tensors grain.Tensor[]
---@param replayed grain.Tensor[]
---@return table
local function verify(fn, plan, arguments, tensors, replayed)
   local results, second = trace(fn, arguments)
   if second.handle then
      plans.free(second.handle)
   end
   local found, effects, count = {}, plans.effects(plan.handle, tensors)
   local fault = not pytree.match(plan.results, results, found) and "its results are laid out otherwise"
   for i = 1, #found + count do
      if not fault and not agree(replayed[i], found[i] or effects[i - #found]) then
         fault = found[i] and "a result differs" or "a gradient or a tensor that it writes differs"
      end
   end
   if fault then
      errors.raise(
         "compile: the replay is not what the function does now (%s); "
            .. "it must depend on something that compile cannot see",
         fault
      )
   end
   return results
end

---@param state grain.CompiledState
---@param arguments table
---@return table?
local function replay(state, arguments)
   for i, plan in ipairs(state.plans) do
      local tensors = {}
      local fits = pytree.match(plan.arguments, arguments, tensors) and not plan.snapshot:changed(true)
      for _, x in ipairs(plan.keys and tensors or NONE) do
         fits = fits and not plan.keys[x]
      end
      local results = fits and plans.replay(plan.handle, tensors, state.checks)
      if results then
         if i > 1 then
            table.insert(state.plans, 1, table.remove(state.plans, i))
         end
         if state.checks then
            return verify(state.fn, plan, arguments, tensors, results)
         elseif plan.set_modes then
            plan.set_modes()
         end
         return (pytree.fill(plan.results, results, 0))
      end
   end
end

--- Counts a trace. If most calls need a new one, warns once and names the cause.
---@param state grain.CompiledState
---@param arguments table
local function count_trace(state, arguments)
   local latest = state.plans[1]
   state.traces = state.traces + 1
   if latest and state.traces >= TRACES_BEFORE_WARNING and 2 * state.traces > state.calls then
      local changed = latest.snapshot:changed(true)
      local cause = "the shapes, layouts or gradients of its tensors keep changing"
      if changed then
         cause = ("'%s' keeps changing"):format(changed)
      elseif not pytree.match(latest.arguments, arguments, {}) then
         cause = "an argument that is not a tensor keeps changing"
      end
      printing.note(
         "grain: a compiled function was traced %d times in %d calls, because %s. "
            .. "Pass what changes as tensors of one shape.",
         state.traces,
         state.calls,
         cause
      )
      state.traces = -math.huge
   end
end

---@param state grain.CompiledState
---@param arguments table
---@return table
local function retrace(state, arguments)
   count_trace(state, arguments)
   local results, plan = trace(state.fn, arguments)
   if plan.handle then
      table.insert(state.plans, 1, plan)
   end
   if #state.plans > MOST_PLANS then
      plans.free(table.remove(state.plans).handle)
   end
   return results
end

---@class grain.Compiled
---@overload fun(...): ...
local Compiled = {}
local meta = { __name = "compiled function", __index = Compiled }

local COMPILED = check.rule("a compiled function", function(value)
   return getmetatable(value) == meta
end)()

---@param self grain.Compiled
---@return grain.CompiledState
local function state_of(self)
   return self[STATE] or errors.imitation(self)
end

function meta.__call(self, ...)
   local state = state_of(self)
   if not plans.may_compile() then
      return state.fn(...)
   elseif upcalls.tracer then
      errors.raise(
         "export: the model uses the results of a compiled function, which are not ops; call the original"
      )
   end
   state.calls = state.calls + 1
   local arguments = { n = select("#", ...), ... }
   local results = replay(state, arguments) or retrace(state, arguments)
   return unpack(results, 1, results.n)
end

--- The original function, which the search for a caller's reachable state follows.
---@param self grain.Compiled
---@return function
function meta.source(self)
   return state_of(self).fn
end

function meta.__tostring(self)
   local plan = state_of(self).plans[1]
   return plan and plans.explain(plan.handle):sub(1, -2)
      or "a compiled function with no plan yet; call it first"
end

--- Prints the plan of the latest call: its kernels, fusions and arena. `tostring` gives the same text.
function Compiled:explain()
   print(check.argument("explain", "self", self, COMPILED))
end

--- Returns a faster version of `fn`. Each call has the same effect as a call of `fn`, and returns new
--- tensors.
---@param fn function|grain.Chain
---@param options? { check?: boolean } check compares each replay with a new trace
---@return grain.Compiled
local function compile(fn, options)
   check.argument("compile", "fn", fn, check.callable())
   local checks = check.options("compile", options, OPTIONS).check
   return setmetatable({ [STATE] = { fn = fn, checks = checks, plans = {}, traces = 0, calls = 0 } }, meta)
end

return { compile = compile }
