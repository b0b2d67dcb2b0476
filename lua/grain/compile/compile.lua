-- `grain.compile`: trace a function once for each signature of its arguments, then replay the plan in C.

local PlanCache = require "grain.compile.plan_cache"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local modes = require "grain.ffi.modes"
local pack = require "grain.core.pack"
local plans = require "grain.ffi.plans"
local pytree = require "grain.compile.pytree"
local tables = require "grain.tensor.tables"
local trace = require "grain.compile.trace"
local upcalls = require "grain.core.upcalls"

local OPTIONS = { check = check.boolean(false) }
local STATE = {}

---@class grain.CompiledState
---@field fn function
---@field checks boolean
---@field cache grain.PlanCache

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

--- As a replay's are, a result is a new tensor, outside the graph.
---@param value any
---@return any
local function fresh(value)
   return handles.is_tensor(value) and value:detach():clone() or value
end

--- Runs a call that has no plan. Compiled functions inside it run eagerly too, as they would in its trace.
---@param fn function
---@param arguments table
---@return table
local function run_eagerly(fn, arguments)
   local results = pack(modes.with("eager", true, fn, unpack(arguments, 1, arguments.n)))
   return (tables.map("compile", results, fresh))
end

---@param state grain.CompiledState
---@param arguments table packed
---@return table results packed
local function run(state, arguments)
   local plan, replayed, tensors = state.cache:replay(arguments, state.checks)
   if plan and state.checks then
      return (verify(state.fn, plan, arguments, tensors, replayed))
   elseif plan then
      if plan.set_modes then
         plan.set_modes()
      end
      return (pytree.fill(plan.results, replayed, 0))
   elseif not state.cache:admits(arguments) then
      return (run_eagerly(state.fn, arguments))
   end
   local results, traced = trace(state.fn, arguments)
   state.cache:add(traced, arguments)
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
   if upcalls.tracer or not plans.may_compile() then -- `export` too must see the ops
      return state.fn(...)
   end
   local results = run(state, { n = select("#", ...), ... })
   return unpack(results, 1, results.n)
end

--- The original function, which the search for a caller's reachable state follows.
---@param self grain.Compiled
---@return function
function meta.source(self)
   return state_of(self).fn
end

function meta.__tostring(self)
   local plan = state_of(self).cache.plans[1]
   return plan and plans.explain(plan.handle):sub(1, -2)
      or "a compiled function with no plan yet; call it first"
end

--- Prints the plan that was used last: its kernels, fusions and arena. `tostring` gives the same text.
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
   return setmetatable({ [STATE] = { fn = fn, checks = checks, cache = PlanCache.new() } }, meta)
end

return { compile = compile }
