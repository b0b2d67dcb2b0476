-- Watching a function whose Lua code will run only once, as `compile` and `export` run it. The function may
-- not change Lua's state, or call a C function whose result or effect would be lost.

local Monitor = require "grain.compile.monitor"
local Reachability = require "grain.compile.reachability"
local Snapshot = require "grain.compile.snapshot"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local next = require "grain.core.next"
local no_yield = require "grain.core.no_yield"
local pack = require "grain.core.pack"
local upcalls = require "grain.core.upcalls"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- One call under way.
---@class grain.Watch
---@field reach grain.Reachability what the function could read or change
---@field roots { value: any, name: string, keys?: any[] }[] where that search started
---@field read table<table, true> the values of chains' fields that it has read
---@field made table<grain.Chain, true>
---@field called grain.Chain[] in order
---@field monitor grain.Monitor
local Watch = {}
Watch.__index = Watch

---@param who "compile"|"export"
---@param fn any
---@return grain.Watch
function Watch.new(who, fn)
   local self =
      setmetatable({ reach = Reachability.new(), roots = {}, read = {}, made = {}, called = {} }, Watch)
   self.reach.is_told_of_reads = true
   self.monitor = Monitor.new(self.reach, function(value, name, keys)
      self:add_root(value, name, keys)
   end)
   self.monitor.who = who
   self:add_root(fn, "the function")
   return self
end

---@param value any
---@param name string
---@param keys? any[]
function Watch:add_root(value, name, keys)
   if keys or not self.reach.names[value] then
      table.insert(self.roots, { value = value, name = name, keys = keys })
      self.reach:add(value, name, keys)
   end
end

--- Adds the chains and custom ops that the function turns out to use, except chains that it makes itself.
---@return grain.Tracer
function Watch:tracer()
   local function uses(value, name, keys)
      Monitor.without_hook(self.add_root, self, value, name or "a chain", keys)
   end
   return {
      called = function(chain)
         table.insert(self.called, chain)
         uses(chain)
      end,
      uses = uses,
      reads = function(chain, key, value)
         if not (self.read[value] or self.made[chain] or handles.is_tensor(value)) then
            self.read[value] = true
            uses(chain)
            uses(value, Snapshot.name_of(getmetatable(chain).__name, key), {})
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

---@param ... any what pcall returned
---@return table
local function finish(...)
   upcalls.tracer = nil
   handles.set_tracing(nil)
   return pack(errors.propagate(...))
end

--- Calls `fn` under watch, and returns its results, packed.
---@param fn any
---@param arguments table packed
---@return table
function Watch:call(fn, arguments)
   return finish(pcall(function()
      upcalls.tracer = self:tracer()
      handles.set_tracing(Monitor.without_hook)
      return self.monitor:run(no_yield, self.monitor.who, fn, unpack(arguments, 1, arguments.n))
   end))
end

--- Raises if the call changed any Lua state that it could reach.
---@param other? string|false the name of something else that it changed
function Watch:refuse_changes(other)
   local changed, who = self.reach.snapshot:changed(false) or other, self.monitor.who
   if changed then
      errors.raise(
         "%s: the function changes '%s', but %s would not, since its Lua code runs only once; "
            .. "return the new value, or write into a tensor in place",
         who,
         changed,
         who == "export" and "an exported model" or "a replay"
      )
   end
end

return Watch
