-- Which C functions a compiled function may call.
--
-- A replay runs no Lua. It can replace a call only if every C function in that call depended on nothing but
-- its arguments, and changed nothing but Lua tables. That is known only of the built-in functions listed
-- here.

local entries = require "grain.core.entries"
local introspection = require "grain.ffi.introspection"
local iteration = require "grain.tensor.iteration"
local next = require "grain.core.next"
local util = require "jit.util"

local purity = {}

---@alias grain.Purity
---| "pure"
---| "internal" # grain's own code may call it, for work that does not depend on the result
---| "iterator" # has state, which is harmless if the call made it
---| "coroutine" # likewise for its first argument
---| "loader" # gives a function an environment
---| "collector"
---| "require"

---@type table<function, grain.Purity>
local kinds = {}

---@param kind grain.Purity?
---@param functions table
---@param names? string the keys to take; all by default
local function declare(kind, functions, names)
   for key, fn in entries(functions) do
      if
         type(fn) == "function"
         and (not names or (" " .. names .. " "):find(" " .. tostring(key) .. " ", 1, true))
      then
         kinds[fn] = kind
      end
   end
end

for _, library in ipairs({ coroutine, debug, jit, introspection.library, introspection.namespace_methods }) do
   declare("internal", library)
end
for _, library in ipairs({ bit, math, string, table, introspection.cdata_methods }) do
   declare("pure", library)
end
declare("internal", introspection.cdata_methods, "__index __newindex __call")
declare(nil, math, "random randomseed")
declare("pure", { assert, error, getmetatable, ipairs, (ipairs({})), next, pcall, rawequal })
declare("pure", { rawget, rawset, select, setmetatable, tonumber, tostring, type, unpack, xpcall })
declare("pure", { debug.traceback, coroutine.create, coroutine.wrap, coroutine.yield, rawget(_G, "rawlen") })
declare("pure", { require "table.new", require "table.clear" })
declare("pure", { iteration.built_in_next, iteration.built_in_pairs })
declare("coroutine", coroutine, "resume status")
declare("loader", { load, loadstring, setfenv })
declare("collector", { collectgarbage })
declare("require", { require })

--- Each such iterator is a new function, but all of one kind share LuaJIT's fast-function id.
local ITERATORS =
   { [util.funcinfo(string.gmatch("", "")).ffid] = true, [util.funcinfo(coroutine.wrap(print)).ffid] = true }

---@param fn function written in C
---@return grain.Purity?
function purity.of(fn)
   local number = util.funcinfo(fn).ffid
   if ITERATORS[number] then
      return "iterator"
   end
   -- A script may have put any C function in one of Lua's libraries, but only the built-in ones have ids.
   return (number or fn == next or fn == require) and kinds[fn] or nil
end

local random = math.random

---@param fn function
---@return boolean
function purity.is_random(fn)
   return fn == random
end

--- Whether a C function is one by which Lua reads, writes or calls a cdata, its first argument.
---@param fn function
---@return boolean
function purity.touches_cdata(fn)
   for _, methods in ipairs({ introspection.cdata_methods, introspection.namespace_methods }) do
      if fn == methods.__index or fn == methods.__newindex or fn == methods.__call then
         return true
      end
   end
   return false
end

local LIBRARIES = { "math", "os", "io", "debug", "coroutine", "ffi", "jit", "_G" }

--- The name of a function in one of Lua's libraries, such as "os.clock".
---@param fn function
---@return string?
function purity.library_name(fn)
   for _, library in ipairs(LIBRARIES) do
      for key, value in entries(package.loaded[library] or {}) do
         if rawequal(value, fn) then
            return library == "_G" and tostring(key) or library .. "." .. tostring(key)
         end
      end
   end
end

return purity
