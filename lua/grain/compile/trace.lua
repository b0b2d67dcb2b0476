-- Running a function once, eagerly, while recording a plan of it.

local Monitor = require "grain.compile.monitor"
local Reachability = require "grain.compile.reachability"
local Snapshot = require "grain.compile.snapshot"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local next = require "grain.core.next"
local no_yield = require "grain.core.no_yield"
local pack = require "grain.core.pack"
local plans = require "grain.ffi.plans"
local scope = require "grain.tensor.scope"
local pytree = require "grain.compile.pytree"
local upcalls = require "grain.core.upcalls"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

---@class grain.Plan
---@field handle ffi.cdata*?
---@field arguments grain.TreeSpec
---@field results grain.TreeSpec
---@field snapshot grain.Snapshot the plan serves only while this Lua state is as it was
---@field keys? table<grain.Tensor, string> tensors that cannot be arguments, since it may look them up
---@field set_modes function?

--- One call under way.
---@class grain.Tracing
---@field reach grain.Reachability what the function could read or change
---@field roots { value: any, name: string, keys?: any[] }[] where that search started
---@field read table<table, true> the values of chains' fields that it has read
---@field made table<grain.Chain, true>
---@field monitor grain.Monitor
local Tracing = {}
Tracing.__index = Tracing

---@return grain.Tracing
local function new_tracing()
   local self = setmetatable({ reach = Reachability.new(), roots = {}, read = {}, made = {} }, Tracing)
   self.reach.is_told_of_reads = true
   self.monitor = Monitor.new(self.reach, function(value, name, keys)
      self:add_root(value, name, keys)
   end)
   return self
end

---@param value any
---@param name string
---@param keys? any[]
function Tracing:add_root(value, name, keys)
   if keys or not self.reach.names[value] then
      table.insert(self.roots, { value = value, name = name, keys = keys })
      self.reach:add(value, name, keys)
   end
end

--- Adds the chains and custom ops that the function turns out to use, except chains that it makes itself.
---@return grain.Tracer
function Tracing:chain_watcher()
   local function uses(value, name)
      Monitor.without_hook(self.add_root, self, value, name or "a chain")
   end
   return {
      called = uses,
      uses = uses,
      reads = function(chain, key, value)
         if not (self.read[value] or self.made[chain] or handles.is_tensor(value)) then
            self.read[value] = true
            uses(chain)
            Monitor.without_hook(
               self.add_root,
               self,
               value,
               Snapshot.name_of(getmetatable(chain).__name, key),
               {}
            )
         end
      end,
      assigned = function(chain)
         if next(members.state(chain).fields) == nil and not self.reach.names[chain] then
            self.reach.names[chain], self.made[chain] = "a chain", true
         end
         uses(chain)
      end,
   }
end

--- A replay would give the same object each time, where the function makes a new one.
---@param results grain.TreeSpec
function Tracing:check_results(results)
   pytree.each_constant(results, function(value)
      local kind = type(value)
      local is_users = kind ~= "function" or errors.is_users_function(value)
      if
         kind ~= "number"
         and kind ~= "string"
         and kind ~= "boolean"
         and is_users
         and not self.reach.names[value]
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
---@param plan grain.Plan
---@param fn function
---@param given grain.Tensor[]
---@return grain.Tensor[]
function Tracing:record(plan, fn, given)
   local aliases, flags, found, after = plans.begin(given), {}, {}, {}
   for i, x in ipairs(aliases) do
      flags[i] = x.requires_grad
   end
   local copy = pytree.fill(plan.arguments, aliases, 0)
   local results = pack(self.monitor:run(no_yield, "compile", fn, unpack(copy, 1, copy.n)))
   local changed = self.reach.snapshot:changed(false)
      or (not pytree.match(plan.arguments, copy, after) and "an argument")
   for i, x in ipairs(after) do
      changed = changed
         or (x ~= aliases[i] and "an argument")
         or (x.requires_grad ~= flags[i] and "an argument's requires_grad")
   end
   if changed then
      errors.raise(
         "compile: the function changes '%s', but a replay would not, since its Lua code runs only once; "
            .. "return the new value, or write into a tensor in place",
         changed
      )
   end
   plan.results = pytree.describe(results, found, self.reach.names)
   self:check_results(plan.results)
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
---@param plan grain.Plan
function Tracing:guard(plan)
   local read = Reachability.new(self.monitor.called)
   read.is_told_of_reads = true
   for _, root in ipairs(self.roots) do
      read:add(root.value, root.name, root.keys)
   end
   plan.snapshot, plan.keys = read.snapshot, next(read.keys) and read.keys
   plan.set_modes = plan.snapshot:expect_modes_of(self.reach.snapshot)
end

--- Calls `fn`, and returns its results, packed, and a plan of the call.
---@param fn function
---@param arguments table packed
---@return table results, grain.Plan plan
return function(fn, arguments)
   local tracing, given = new_tracing(), {}
   tracing:add_root(fn, "the function")
   local plan = { arguments = pytree.describe(arguments, given, tracing.reach.names) }
   pytree.each_constant(plan.arguments, function(value)
      tracing:add_root(value, "an argument", {})
   end)
   check_not_keys(tracing.reach.keys, given)

   local ok, fresh = pcall(scope.strict, function()
      upcalls.tracer = tracing:chain_watcher()
      handles.set_tracing(Monitor.without_hook)
      return tracing:record(plan, fn, given)
   end)
   -- Nothing that could fail comes before the trace has ended.
   upcalls.tracer = nil
   plan.handle = plans.finish(ok)
   handles.set_tracing(nil)
   errors.propagate(ok, fresh)
   tracing:guard(plan)
   return (pytree.fill(plan.results, fresh, 0)), plan
end
