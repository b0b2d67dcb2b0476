-- A snapshot of some Lua state, which can tell whether that state has changed, and can restore it.

local entries = require "grain.core.entries"
local members = require "grain.chain.members"
local next = require "grain.core.next"
local pytree = require "grain.compile.pytree"

local same = pytree.same

---@class grain.Snapshot
---@field upvalues { fn: function, index: integer, name: string, value: any }[]
---@field environments { fn: function, name: string, value: table }[]
---@field computed { name: string, find: function, holder: any, key: any, value: any }[]
---@field metatables { holder: any, name: string, value: table? }[]
---@field entries { holder: table, key: any, name: string, value: any }[]
---@field tables { holder: table, name: string, copy: table, count: integer }[] with all their entries
---@field chains { state: table, name: string, version: number, modes: integer }[]
---@field class_members number how many had been added to classes of chains
local Snapshot = {}
Snapshot.__index = Snapshot

---@return grain.Snapshot
function Snapshot.new()
   return setmetatable({
      upvalues = {},
      environments = {},
      computed = {},
      metatables = {},
      entries = {},
      tables = {},
      chains = {},
      class_members = members.added_to_classes,
   }, Snapshot)
end

--- The name of a table's entry, for messages. Names stop growing in a deep structure.
---@param name string the table's
---@param key any
---@return string
function Snapshot.name_of(name, key)
   if #name > 100 then
      return name
   elseif type(key) == "string" then
      return name == "" and key or name .. "." .. key
   end
   return ("%s[%s]"):format(name, type(key) == "number" and key or type(key))
end

--- A chain's three modes as one number.
---@param state grain.ChainState
---@return integer
local function modes_of(state)
   return (state.training and 1 or 0) + (state.wants_training and 2 or 0) + (state.frozen and 4 or 0)
end

---@param chain grain.Chain
function Snapshot:add_chain(chain)
   local state, name = members.state(chain), getmetatable(chain).__name
   table.insert(self.chains, { state = state, name = name, version = state.version, modes = modes_of(state) })
end

---@param holder table
---@param name string
function Snapshot:add_table(holder, name)
   local copy, count = {}, 0
   for key, value in entries(holder) do
      copy[key], count = value, count + 1
   end
   table.insert(self.tables, { holder = holder, name = name, copy = copy, count = count })
end

--- Records a value that must be read by calling `find`.
---@param name string
---@param find fun(holder: any, key: any): any
---@param holder any
---@param key? any
function Snapshot:add_computed(name, find, holder, key)
   table.insert(
      self.computed,
      { name = name, find = find, holder = holder, key = key, value = find(holder, key) }
   )
end

---@param record { holder: table, name: string, copy: table, count: integer }
---@return string?
local function change_in_table(record)
   local copy, count = record.copy, 0
   for key, value in entries(record.holder) do
      if not same(copy[key], value) then
         return copy[key] == nil and record.name or Snapshot.name_of(record.name, key)
      end
      count = count + 1
   end
   return count ~= record.count and record.name or nil
end

--- The name of something that has changed, or nil. Chains' modes count only if `with_modes`.
---@param with_modes boolean
---@return string?
function Snapshot:changed(with_modes)
   for _, record in ipairs(self.chains) do
      if
         record.state.version ~= record.version or (with_modes and modes_of(record.state) ~= record.modes)
      then
         return record.name
      end
   end
   for _, record in ipairs(self.entries) do
      if not same(record.value, rawget(record.holder, record.key)) then
         return record.name
      end
   end
   for _, record in ipairs(self.metatables) do
      if not rawequal(record.value, debug.getmetatable(record.holder)) then
         return record.name
      end
   end
   for _, record in ipairs(self.tables) do
      local name = change_in_table(record)
      if name then
         return name
      end
   end
   for _, record in ipairs(self.upvalues) do
      if not same(record.value, (select(2, debug.getupvalue(record.fn, record.index)))) then
         return record.name
      end
   end
   for _, record in ipairs(self.environments) do
      if not rawequal(record.value, getfenv(record.fn)) then
         return record.name
      end
   end
   for _, record in ipairs(self.computed) do
      if not same(record.value, record.find(record.holder, record.key)) then
         return record.name
      end
   end
   return with_modes and self.class_members ~= members.added_to_classes and "a class of chain" or nil
end

--- Undoes every change, except those to chains' modes.
function Snapshot:restore()
   for _, record in ipairs(self.tables) do
      if change_in_table(record) then
         for key in entries(record.holder) do
            rawset(record.holder, key, nil)
         end
         for key, value in entries(record.copy) do
            rawset(record.holder, key, value)
         end
      end
   end
   for _, record in ipairs(self.entries) do
      rawset(record.holder, record.key, record.value)
   end
   for _, record in ipairs(self.metatables) do
      debug.setmetatable(record.holder, record.value)
   end
   for _, record in ipairs(self.upvalues) do
      debug.setupvalue(record.fn, record.index, record.value)
   end
   for _, record in ipairs(self.environments) do
      setfenv(record.fn, record.value)
   end
   for _, record in ipairs(self.chains) do
      record.state.version = record.version
   end
end

--- Makes this snapshot expect the chains' modes from an earlier one. Returns a function that sets the modes
--- to their present values, or nil if they have not changed.
---@param earlier grain.Snapshot
---@return function?
function Snapshot:expect_modes_of(earlier)
   local changes = {}
   self.chains = earlier.chains
   for _, record in ipairs(self.chains) do
      local state = record.state
      if modes_of(state) ~= record.modes then
         changes[state] = { state.training, state.wants_training, state.frozen, state.stays_in_eval }
      end
   end
   return next(changes)
      and function()
         for state, modes in entries(changes) do
            state.training, state.wants_training, state.frozen, state.stays_in_eval = unpack(modes, 1, 4)
         end
      end
end

return Snapshot
