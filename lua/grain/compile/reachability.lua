-- Finding the Lua state that a function can reach. A snapshot of that state guards the function's plan.
--
-- The search goes through upvalues, globals, tables, metatables and chains. It follows the paths that a
-- function's bytecode reads, such as `config.scale`, and includes everything below the end of a path. It
-- skips grain's own functions and objects, whose changing state is all in tensors.

local Snapshot = require "grain.compile.snapshot"
local bytecode = require "grain.core.bytecode"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local private_state = require "grain.core.private_state"

local name_of = Snapshot.name_of

local IS_IMMUTABLE = { ["nil"] = true, boolean = true, number = true, string = true }
local LONGEST_INHERITANCE = 100 -- as in LuaJIT

---@class grain.Reachability
---@field snapshot grain.Snapshot
---@field names table<any, string> each object that has been reached, by the variable that led to it
---@field keys table<grain.Tensor, string> the tensors that are keys of a table, and its name
---@field called? table<function, true> if given, only these functions are entered
---@field finders table<function, true> the `__index` functions of environments
---@field is_told_of_reads? boolean whether a chain's tables, which may be large, are searched only once read
---@field queue any[] the objects that are yet to be entered
---@field recorded table<table, table<any, true>> the single entries in the snapshot
local Reachability = {}
Reachability.__index = Reachability

--- Stands for a table's metatable in `recorded`.
local METATABLE = {}

--- Without `called`, the search runs before a call, and covers everything that the call could change.
---@param called? table<function, true>
---@return grain.Reachability
function Reachability.new(called)
   local names = {}
   for name, module in entries(package.loaded) do
      names[module] = type(module) == "table" and tostring(name):find("^grain%.") and name or nil
   end
   local self = {
      snapshot = Snapshot.new(),
      names = names,
      keys = {},
      called = called,
      queue = {},
      recorded = {},
      finders = {},
   }
   return setmetatable(self, Reachability)
end

---@param value any
---@return boolean
local function is_grains_function(value)
   return type(value) == "function" and errors.is_ours(debug.getinfo(value, "S").source)
end

--- Whether a table has functions, all of which are grain's own.
---@param holder any
---@return boolean
local function is_built_in(holder)
   local ours = false
   for _, value in entries(type(holder) == "table" and holder or {}) do
      if type(value) == "function" then
         ours = is_grains_function(value)
         if not ours then
            return false
         end
      end
   end
   return ours
end

--- Whether a table gains entries as modules load, which does not count as a change of state.
---@param holder table
---@return boolean
local function loads_modules(holder)
   return holder == package.loaded or rawget(debug.getmetatable(holder) or {}, "lazy") ~= nil
end

---@param value any
---@param name string
function Reachability:enqueue(value, name)
   if not (IS_IMMUTABLE[type(value)] or self.names[value] or handles.is_tensor(value)) then
      self.names[value], self.queue[#self.queue + 1] = name, value
   end
end

--- Marks an entry as recorded. Returns true only the first time.
---@param holder any
---@param key any
---@return boolean
function Reachability:is_unrecorded(holder, key)
   local keys = self.recorded[holder] or {}
   local is_new = not keys[key]
   self.recorded[holder], keys[key] = keys, true
   return is_new
end

---@param holder table
---@param key any
---@param name string the entry's
---@return any value
function Reachability:entry(holder, key, name)
   local value = rawget(holder, key)
   if self:is_unrecorded(holder, key) and (self.called or value ~= nil or not loads_modules(holder)) then
      table.insert(self.snapshot.entries, { holder = holder, key = key, name = name, value = value })
   end
   return value
end

---@param holder any
---@param name string
---@return table?
function Reachability:metatable(holder, name)
   local meta = debug.getmetatable(holder)
   if self:is_unrecorded(holder, METATABLE) then
      table.insert(self.snapshot.metatables, { holder = holder, name = name, value = meta })
   end
   return meta
end

--- Records each table that a lookup of `holder[key]` passes through, and returns the value. If an `__index`
--- function does the lookup, the whole holder is recorded instead.
---@param holder any
---@param key any
---@param name string the holder's
---@return any
function Reachability:look_up(holder, key, name)
   for _ = 1, LONGEST_INHERITANCE do
      if type(holder) ~= "table" or handles.is_tensor(holder) or members.is_chain(holder) then
         break
      end
      local value = self:entry(holder, key, name_of(name, key))
      local meta = value == nil and not loads_modules(holder) and self:metatable(holder, name_of(name, key))
      local parent = meta and self:entry(meta, "__index", name_of(name, key))
      if not parent then
         return value
      elseif type(parent) == "function" then
         break
      end
      holder = parent
   end
   self:enqueue(holder, name == "" and "_G" or name)
end

---@param value any
---@param name string
---@param keys any[] a path from the value
---@param first integer the position of its first key
function Reachability:follow(value, name, keys, first)
   for i = first, #keys do
      value, name = self:look_up(value, keys[i], name), name_of(name, keys[i])
   end
   self:enqueue(value, name)
end

---@param environment table
---@param name string
---@return any
local function index(environment, name)
   return environment[name]
end

--- A global's value, or nil if a strict environment raises for it. Ctrl-C and a lack of memory say nothing
--- about the global, so they are passed on.
---@param environment table
---@param name string
---@return any
local function find_global(environment, name)
   local ok, value = pcall(index, environment, name)
   if ok then
      return value
   end
   errors.propagate(not (errors.is_interruption(value) or value == "not enough memory"), value)
   return nil
end

--- Records the lookup of a global, and returns its value. A test runner or a sandbox may find globals through
--- an `__index` function that reaches the whole Lua state. That function is not searched, but called at each
--- check.
---@param environment table
---@param name string
---@return any
function Reachability:global(environment, name)
   local index_fn = rawget(environment, name) == nil
      and rawget(debug.getmetatable(environment) or {}, "__index")
   if type(index_fn) ~= "function" then
      return (self:look_up(environment, name, ""))
   end
   self.finders[index_fn] = true
   for position = 1, debug.getinfo(index_fn, "u").nups do -- its helpers count too, for tail calls
      local _, helper = debug.getupvalue(index_fn, position)
      self.finders[type(helper) == "function" and helper or index_fn] = true
   end
   if self:is_unrecorded(environment, name) then
      self.snapshot:add_computed(name, find_global, environment, name)
   end
   return (find_global(environment, name))
end

---@param fn function
---@param name string
function Reachability:enter_function(fn, name)
   if not bytecode.prototype(fn) then
      -- The function that `coroutine.wrap` makes holds its coroutine.
      local _, held = debug.getupvalue(fn, 1)
      self:enqueue(type(held) == "thread" and held or nil, name)
      return
   elseif is_grains_function(fn) or (self.called and not self.called[fn]) then
      return
   end
   local reads, environment = bytecode.reads(fn), getfenv(fn)
   for position = 1, debug.getinfo(fn, "u").nups do
      local variable, value = debug.getupvalue(fn, position)
      table.insert(self.snapshot.upvalues, { fn = fn, index = position, name = variable, value = value })
      for _, path in ipairs(reads.upvalues[variable] or {}) do
         self:follow(value, variable, path, 2)
      end
   end
   if reads.globals[1] then
      table.insert(
         self.snapshot.environments,
         { fn = fn, name = "the environment of " .. name, value = environment }
      )
   end
   for _, path in ipairs(reads.globals) do
      self:follow(self:global(environment, path[1]), path[1], path, 2)
   end
end

--- A chain's version covers its fields, but not what is inside them.
---@param chain grain.Chain
function Reachability:enter_chain(chain)
   local state, name = members.state(chain), getmetatable(chain).__name
   self.snapshot:add_chain(chain)
   if not self.called then
      self.snapshot:add_table(state.fields, name) -- so that it can be restored
   end
   for key, value in entries(state.fields) do
      if not self.is_told_of_reads or type(value) ~= "table" or members.is_chain(value) then
         self:enqueue(value, name_of(name, key))
      end
   end
   for _, hook in ipairs(state.hooks or {}) do
      self:enqueue(hook.fn, name .. "'s hook")
   end
   self:enqueue(getmetatable(chain).class, name)
end

--- New members of classes are counted separately, and a method of grain's matters only if it was called.
---@param class table
---@param name string
function Reachability:enter_class(class, name)
   for key, value in entries(class) do
      if key == "super" then
         self:enqueue(value, name)
      elseif not (self.called and is_grains_function(value) and not self.called[value]) then
         self:enqueue(self:entry(class, key, name_of(name, key)), name_of(name, key))
      end
   end
end

---@param holder table
---@param name string
function Reachability:enter_table(holder, name)
   local is_growing = not self.called and loads_modules(holder)
   if not is_growing then
      self.snapshot:add_table(holder, name)
   end
   for key, value in entries(holder) do
      if is_growing then
         self:entry(holder, key, name_of(name, key))
      end
      if handles.is_tensor(key) then
         self.keys[key] = name
      elseif key ~= private_state.KEY then
         self:enqueue(key, name)
      end
      if not IS_IMMUTABLE[type(value)] and key ~= private_state.KEY then
         self:enqueue(value, name_of(name, key))
      end
   end
end

--- A table or a userdata.
---@param object any
---@param name string
function Reachability:enter_object(object, name)
   local meta = debug.getmetatable(object)
   local kind = meta and tostring(rawget(meta, "__name"))
   if getmetatable(object) == "buffer" then -- LuaJIT's, which string.format reads without a call
      self.snapshot:add_computed(name, tostring, object)
   elseif members.is_chain(object) then
      self:enter_chain(object)
   elseif kind == "compiled function" then
      self:enqueue(meta.source(object), name)
   elseif members.is_class(object) then
      self:enter_class(object, name)
   else
      local is_grains = meta and (is_built_in(meta) or is_built_in(rawget(meta, "__index")))
      if type(object) == "table" then
         self:enter_table(object, name)
      end
      if not is_grains then
         self:enqueue(self:metatable(object, name), name)
      end
   end
end

--- Adds a value and everything reachable from it. With `keys`, adds only what lies along that path.
---@param value any
---@param name string
---@param keys? any[]
function Reachability:add(value, name, keys)
   self:follow(value, name, keys or {}, 1)
   local queue, done = self.queue, 0
   while done < #queue do
      done = done + 1
      local object = queue[done]
      if type(object) == "function" then
         self:enter_function(object, self.names[object])
      elseif type(object) == "table" or type(object) == "userdata" then
         self:enter_object(object, self.names[object])
      end
   end
   self.queue = {}
end

return Reachability
