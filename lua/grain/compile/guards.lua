-- The Lua state that a traced function could have read: upvalues, globals, tables and chains.
--
-- A plan serves only while all of it is as it was. A function that changes any of it cannot be
-- compiled, since a replay would not.

local check = require "grain.check"
local entries = require "grain.entries"
local errors = require "grain.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local structure = require "grain.compile.structure"
local util = require "jit.util"

local same = structure.same

-- A larger table is data, such as a vocabulary, and only its length is watched.
local MOST_ENTRIES = 256
local FIXED_MODULES = " grain bit coroutine debug ffi io jit math os package string table "

-- The numbers of these two instructions differ between versions of LuaJIT.
local GET_GLOBAL = util.funcbc(assert(load("return g")), 1) % 256
local SET_GLOBAL = util.funcbc(assert(load("g = ...")), 2) % 256

---@class grain.Guards
---@field upvalues { fn: function, index: integer, name: string, value: any }[]
---@field entries { holder: table, key: any, name: string, value: any }[]
---@field tables { holder: table, name: string, count?: integer, length: integer }[]
---@field chains { state: table, name: string, version: number, modes: integer }[]
---@field seen table<any, true>
local Guards = {}
Guards.__index = Guards

---@return grain.Guards
function Guards.new()
   local seen = {}
   for name, module in entries(package.loaded) do
      local root = tostring(name):match("^[^.]*")
      seen[module] = FIXED_MODULES:find(" " .. root .. " ", 1, true) and true
   end
   return setmetatable({ upvalues = {}, entries = {}, tables = {}, chains = {}, seen = seen }, Guards)
end

---@param holder table
---@param key any
---@param name string
function Guards:watch_entry(holder, key, name)
   self.entries[#self.entries + 1] = { holder = holder, key = key, name = name, value = rawget(holder, key) }
   self:watch(rawget(holder, key), name)
end

--- The globals that a function, or one defined inside it, gets or sets, from its bytecode.
---@param code any
---@param names table<string, true>
---@return table<string, true>
local function globals_of(code, names)
   local facts = util.funcinfo(code)
   for position = 1, facts.bytecodes - 1 do
      local instruction = util.funcbc(code, position) % 2 ^ 32
      if instruction % 256 == GET_GLOBAL or instruction % 256 == SET_GLOBAL then
         names[util.funck(code, -1 - math.floor(instruction / 65536))] = true
      end
   end
   for index = 1, facts.children and facts.gcconsts or 0 do
      if type(util.funck(code, -index)) == "proto" then
         globals_of(util.funck(code, -index), names)
      end
   end
   return names
end

---@param fn function
function Guards:watch_function(fn)
   self.seen[fn] = true
   for index = 1, debug.getinfo(fn, "u").nups do
      local name, value = debug.getupvalue(fn, index)
      self.upvalues[#self.upvalues + 1] = { fn = fn, index = index, name = name, value = value }
      self:watch(value, name)
   end
   for name in entries(util.funcinfo(fn).bytecodes and globals_of(fn, {}) or {}) do
      -- A prompt's environment passes globals on to _G.
      self:watch_entry(rawget(getfenv(fn), name) ~= nil and getfenv(fn) or _G, name, name)
   end
end

---@param holder table
---@param name string
function Guards:watch_table(holder, name)
   local count = structure.count(holder)
   self.tables[#self.tables + 1] =
      { holder = holder, name = name, length = #holder, count = count <= MOST_ENTRIES and count or nil }
   for key in entries(count <= MOST_ENTRIES and holder or {}) do
      self:watch_entry(holder, key, name .. "." .. tostring(key))
   end
end

--- A chain's three modes as one number.
---@param state table
---@return integer
local function modes_of(state)
   return (state.training and 1 or 0) + (state.wants_training and 2 or 0) + (state.frozen and 4 or 0)
end

--- Whether grain itself wrote every function in a table, and there is one.
---@param holder any
---@return boolean
local function is_built_in(holder)
   local ours = false
   for _, value in entries(type(holder) == "table" and holder or {}) do
      if type(value) == "function" then
         ours = errors.is_ours(debug.getinfo(value, "S").source)
         if not ours then
            return false
         end
      end
   end
   return ours
end

--- A chain's version covers its fields, but not what is inside them.
---@param chain grain.Chain
function Guards:watch_chain(chain)
   local state, name = members.state(chain), getmetatable(chain).__name
   self.chains[#self.chains + 1] =
      { state = state, name = name, version = state.version, modes = modes_of(state) }
   for key, value in entries(state.fields) do
      self:watch(value, name .. "." .. key)
   end
   self:watch(state.hooks, name .. "'s hooks")
   self:watch(getmetatable(chain).class, name)
end

--- Whether a table with this metatable is the user's: neither one of grain's objects nor a weak cache.
---@param meta any
---@return boolean
local function marks_users_table(meta)
   return type(meta) ~= "table"
      or not (is_built_in(meta) or rawget(meta, "__mode") or is_built_in(rawget(meta, "__index")))
end

--- grain's own functions and objects keep what changes in tensors, and need no watching.
---@param value any
---@param name string
function Guards:watch(value, name)
   local kind = type(value)
   if (kind ~= "table" and kind ~= "function") or self.seen[value] or handles.is_tensor(value) then
      return
   end
   self.seen[value] = true
   local meta = getmetatable(value)
   if kind == "function" then
      local origin = debug.getinfo(value, "S")
      if origin.what ~= "C" and not errors.is_ours(origin.source) then
         self:watch_function(value)
      end
   elseif members.is_chain(value) then
      self:watch_chain(value)
   elseif type(meta) == "table" and rawget(meta, "__name") == "compiled function" then
      self:watch(meta.source(value), name)
   elseif type(meta) == "table" and tostring(rawget(meta, "__name")):find(" class$") then
      if not is_built_in(value) then
         self:watch_table(value, name)
      end
   elseif marks_users_table(meta) then
      self:watch_table(value, name)
      self:watch(check.is_plain(meta) and meta or nil, name)
   end
end

--- The name of something that is no longer as it was, or nil. Modes count only if `with_modes`.
---@param with_modes boolean
---@return string?
function Guards:changed(with_modes)
   for _, guard in ipairs(self.chains) do
      if guard.state.version ~= guard.version or (with_modes and modes_of(guard.state) ~= guard.modes) then
         return guard.name
      end
   end
   for _, guard in ipairs(self.upvalues) do
      if not same(guard.value, (select(2, debug.getupvalue(guard.fn, guard.index)))) then
         return guard.name
      end
   end
   for _, guard in ipairs(self.entries) do
      if not same(guard.value, rawget(guard.holder, guard.key)) then
         return guard.name
      end
   end
   for _, guard in ipairs(self.tables) do
      if #guard.holder ~= guard.length or (guard.count and structure.count(guard.holder) ~= guard.count) then
         return guard.name
      end
   end
end

--- Notes the modes that the traced call left its chains in. Returns a function that sets them so
--- again, or nil if it changed none.
---@return function?
function Guards:mode_changes()
   local changes = {}
   for _, guard in ipairs(self.chains) do
      local state = guard.state
      if modes_of(state) ~= guard.modes then
         changes[state] = { state.training, state.wants_training, state.frozen }
      end
   end
   return next(changes)
      and function()
         for state, modes in entries(changes) do
            state.training, state.wants_training, state.frozen = unpack(modes)
         end
      end
end

return Guards
