-- What a function can reach besides its arguments, for grain.tensor.temporaries.

local bytecode = require "grain.core.bytecode"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local next = require "grain.core.next"
local util = require "jit.util"

local known_code = {}

--- What a function reads from outside itself, as paths: `config.model.size` is one path of three names.
--- `upvalues[i]` lists the paths that start at upvalue i, and `globals` those that start at a global.
---@class grain.Reach
---@field upvalues any[][][]
---@field globals any[][]
---@field fields string[] the names that it looks up in any value

--- The reach of a function that needs no following. Either it touches only its arguments, or it is one of
--- grain's, which call `keep` on any tensor that they store, as `scope` requires.
---@type grain.Reach
known_code.NOTHING = { upvalues = {}, globals = {}, fields = {} }

--- The built-in functions that write only to their arguments, and do not yield.
local HARMLESS = { assert, error, ipairs, pcall, print, rawequal, select, tonumber, tostring, type, unpack }
for _, library in ipairs({
   bit,
   math,
   string,
   table,
   { os.clock, os.time, rawget(_G, "next"), rawget(_G, "pairs") },
}) do
   for _, fn in entries(library) do
      HARMLESS[#HARMLESS + 1] = fn
   end
end
local is_harmless = {}
for _, fn in ipairs(HARMLESS) do
   is_harmless[fn] = type(fn) == "function" and util.funcinfo(fn).ffid ~= nil
end
is_harmless[next] = true

--- The methods of all classes of chains. Those that grain defines need no following: they can get at the
--- user's code only through a chain or an argument, and both are admitted anyway.
---@type table<function, true>
known_code.methods = setmetatable({}, { __mode = "k" })

--- Whether the function is a loaded grain module, or a field of one. Any other function from grain's source
--- may be a closure over the user's values, and so must be followed.
---@param fn function
---@return boolean
local function is_exported(fn)
   for name, module in entries(package.loaded) do
      if tostring(name):find("^grain%f[.%z]") then
         for _, value in entries(type(module) == "table" and module or { module }) do
            if rawequal(value, fn) then
               return true
            end
         end
      end
   end
   return false
end

---@type table<any, grain.Reach>
local by_prototype = setmetatable({}, { __mode = "k" })

---@param fn function written in Lua
---@return grain.Reach
local function read_bytecode(fn)
   local source = debug.getinfo(fn, "S").source
   if errors.is_ours(source) and (known_code.methods[fn] or is_exported(fn)) then
      return known_code.NOTHING
   end
   local reads, upvalues = bytecode.reads(fn), {}
   for index = 1, debug.getinfo(fn, "u").nups do
      upvalues[index] = reads.upvalues[util.funcuvname(fn, index - 1) or ""] or {}
   end
   local reach = { upvalues = upvalues, globals = reads.globals, fields = reads.fields }
   by_prototype[bytecode.prototype(fn)] = reach
   return reach
end

--- The functions that have been examined. False stands for one that might do anything.
---@type table<function, grain.Reach|false>
known_code.examined = setmetatable({}, { __mode = "k" })

---@param fn function
---@return grain.Reach|false
function known_code.examine(fn)
   local prototype = bytecode.prototype(fn)
   local reach = is_harmless[fn] and known_code.NOTHING
      or prototype and (by_prototype[prototype] or read_bytecode(fn))
      or false
   known_code.examined[fn] = reach
   return reach
end

jit.off(true, true) -- a JIT trace would keep alive the functions that it has seen

return known_code
