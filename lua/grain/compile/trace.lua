-- Running a function once, eagerly, while recording a plan of it.

local Guards = require "grain.compile.guards"
local errors = require "grain.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local pack = require "grain.pack"
local plans = require "grain.ffi.plans"
local scope = require "grain.scope"
local structure = require "grain.compile.structure"
local unbroken = require "grain.unbroken"

---@class grain.Plan
---@field program ffi.cdata*?
---@field arguments grain.Pattern
---@field results grain.Pattern
---@field guards grain.Guards
---@field set_modes function?

--- Watches the chains that the function turns out to use, except those that it makes itself.
---@param guards grain.Guards
---@return table
local function watcher_for(guards)
   return {
      called = function(chain)
         guards:watch(chain, "")
      end,
      uses = function(value, name)
         guards:watch(value, name)
      end,
      assigned = function(chain)
         if next(members.state(chain).fields) == nil then
            guards.seen[chain] = true
         end
         guards:watch(chain, "")
      end,
   }
end

local function no_random()
   plans.forbid("call math.random (grain.rand draws afresh in each call)")
end

--- Calls `fn`, and returns its results, packed, and a plan of the call.
---@param fn function
---@param arguments table packed
---@return table results, grain.Plan plan
return function(fn, arguments)
   local given, guards, fresh = {}, Guards.new(), {}
   local plan = { arguments = structure.describe(arguments, given), guards = guards }
   if type(fn) == "function" then
      guards:watch_function(fn)
   end
   guards:watch(fn, "the function")
   structure.each_constant(plan.arguments, function(value)
      guards:watch(value, "an argument")
   end)

   local changed
   local function record()
      local aliases, found, after = plans.begin(given), {}, {}
      local flags = {}
      for i, x in ipairs(aliases) do
         flags[i] = x.requires_grad
      end
      local copy = structure.fill(plan.arguments, aliases, 0)
      plan.results = structure.describe(pack(unbroken("compile", fn, unpack(copy, 1, copy.n))), found)
      changed = guards:changed(false) or (not structure.match(plan.arguments, copy, after) and "an argument")
      for i, x in ipairs(after) do
         changed = changed
            or (x ~= aliases[i] and "an argument")
            or (x.requires_grad ~= flags[i] and "an argument's requires_grad")
      end
      fresh = plans.declare(found)
      return fresh
   end

   local random = math.random
   members.watcher, math.random = watcher_for(guards), no_random -- luacheck: ignore 122
   handles.set_thrifty(true)
   local ok, problem = pcall(scope.strict, record)
   handles.set_thrifty(false)
   members.watcher, math.random = nil, random -- luacheck: ignore 122
   plan.program = plans.finish(ok and not changed)
   errors.propagate(ok, problem)
   if changed then
      errors.raise(
         "compile: the function changes '%s', but a replay would not, since its Lua code runs only once; "
            .. "return the new value, or write into a tensor in place",
         changed
      )
   end
   guards.seen, plan.set_modes = {}, guards:mode_changes()
   return (structure.fill(plan.results, fresh, 0)), plan
end
