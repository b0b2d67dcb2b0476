-- Running a function once, eagerly, while recording a plan of it.

local Reachability = require "grain.compile.reachability"
local Watch = require "grain.compile.watch"
local errors = require "grain.core.errors"
local next = require "grain.core.next"
local plans = require "grain.ffi.plans"
local pytree = require "grain.compile.pytree"
local scope = require "grain.tensor.scope"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

---@class grain.Plan
---@field handle ffi.cdata*?
---@field arguments grain.TreeSpec
---@field results grain.TreeSpec
---@field snapshot grain.Snapshot the plan serves only while this Lua state is as it was
---@field keys? table<grain.Tensor, string> tensors that cannot be arguments, since it may look them up
---@field set_modes function?

--- A replay would give the same object each time, where the function makes a new one.
---@param watch grain.Watch
---@param results grain.TreeSpec
local function check_results(watch, results)
   pytree.each_constant(results, function(value)
      local kind = type(value)
      local is_users = kind ~= "function" or errors.is_users_function(value)
      if
         kind ~= "number"
         and kind ~= "string"
         and kind ~= "boolean"
         and is_users
         and not watch.reach.names[value]
      then
         errors.raise(
            "compile: the function returns %s that it made, which a replay could not make again; "
               .. "return tensors, numbers, strings and plain tables",
            errors.describe(value)
         )
      end
   end)
end

--- Calls the function inside a trace, and fills in the plan's results. Returns their tensors.
---@param watch grain.Watch
---@param plan grain.Plan
---@param fn function
---@param given grain.Tensor[]
---@return grain.Tensor[]
local function record(watch, plan, fn, given)
   local aliases, flags, found, after = plans.begin(given), {}, {}, {}
   for i, x in ipairs(aliases) do
      flags[i] = x.requires_grad
   end
   local copy = pytree.fill(plan.arguments, aliases, 0)
   local results = watch:call(fn, copy)
   local changed = not pytree.match(plan.arguments, copy, after) and "an argument"
   for i, x in ipairs(after) do
      changed = changed
         or (x ~= aliases[i] and "an argument")
         or (x.requires_grad ~= flags[i] and "an argument's requires_grad")
   end
   watch:refuse_changes(changed)
   plan.results = pytree.describe(results, found, watch.reach.names)
   check_results(watch, plan.results)
   return plans.declare(found)
end

--- The function gets stand-ins for its tensor arguments, and would not find those in a table.
---@param keys table<grain.Tensor, string>
---@param given grain.Tensor[]
local function check_not_keys(keys, given)
   for _, x in ipairs(given) do
      if keys[x] then
         errors.raise(
            "compile: a tensor argument is a key of '%s', which a replay could not look up",
            keys[x]
         )
      end
   end
end

--- Searches again, now only through the functions that ran, for what the plan depends on.
---@param watch grain.Watch
---@param plan grain.Plan
local function guard(watch, plan)
   local read = Reachability.new(watch.monitor.called)
   read.is_told_of_reads = true
   for _, root in ipairs(watch.roots) do
      read:add(root.value, root.name, root.keys)
   end
   plan.snapshot, plan.keys = read.snapshot, next(read.keys) and read.keys
   plan.set_modes = plan.snapshot:expect_modes_of(watch.reach.snapshot)
end

--- Calls `fn`, and returns its results, packed, and a plan of the call.
---@param fn function
---@param arguments table packed
---@return table results, grain.Plan plan
return function(fn, arguments)
   local watch, given = Watch.new("compile", fn), {}
   local plan = { arguments = pytree.describe(arguments, given, watch.reach.names) }
   pytree.each_constant(plan.arguments, function(value)
      watch:add_root(value, "an argument", {})
   end)
   check_not_keys(watch.reach.keys, given)

   local ok, fresh = pcall(scope.strict, function()
      return record(watch, plan, fn, given)
   end)
   plan.handle = plans.finish(ok)
   errors.propagate(ok, fresh)
   guard(watch, plan)
   return (pytree.fill(plan.results, fresh, 0)), plan
end
