-- Finding which upvalues and globals a Lua function reads, from its bytecode.
--
-- A read is a path: the variable, and the constant keys that the code applies to it at once. For
-- `config.model.scale * x` that is { "config", "model", "scale" }, so other entries of `config` do not
-- matter. Whatever the path ends at may be used in any way.

local util = require "jit.util"

local bytecode = {}

--- An instruction's opcode and operands: A, and either D or its two halves B and C.
---@param code any a function or a prototype
---@param position integer
---@return integer opcode, integer a, integer b, integer c, integer d
local function decode(code, position)
   local word = (util.funcbc(code, position) or 0) % 2 ^ 32
   local d = math.floor(word / 65536)
   return word % 256, math.floor(word / 256) % 256, math.floor(d / 256), d % 256, d
end

-- The opcodes differ between versions of LuaJIT, so they are read from samples.
local GET_GLOBAL = decode(assert(load("return g")), 1)
local SET_GLOBAL = decode(assert(load("g = ...")), 2)
local GET_FIELD = decode(assert(load("return g.k")), 2)
local GET_ITEM = decode(assert(load("return g[1]")), 2)
local GET_UPVALUE = decode(assert(load("local u return function() return u end"))(), 1)

--- Follows a variable that the instruction at `position` loads, for as long as each next instruction
--- replaces the value with one of its entries.
---@param code any
---@param position integer
---@param variable string
---@return any[]
local function path_from(code, position, variable)
   local path, _, register = { variable }, decode(code, position)
   while true do
      local opcode, target, source, key = decode(code, position + #path)
      if target ~= register or source ~= register or (opcode ~= GET_FIELD and opcode ~= GET_ITEM) then
         return path
      end
      path[#path + 1] = opcode == GET_FIELD and util.funck(code, -1 - key) or key
   end
end

--- The prototypes of the functions that are defined directly inside one.
---@param code any
---@return any[]
function bytecode.children(code)
   local facts, children = util.funcinfo(code), {}
   for index = 1, facts.children and facts.gcconsts or 0 do
      local constant = util.funck(code, -index)
      children[#children + 1] = type(constant) == "proto" and constant or nil
   end
   return children
end

---@param fn function
---@return any prototype nil for a C function
function bytecode.prototype(fn)
   return util.funcinfo(fn).proto
end

---@class grain.Reads
---@field globals any[][] paths, those that it assigns too
---@field upvalues table<string, any[][]> paths, by name; all share one name where the names were stripped
---@field fields string[] the constant names that it looks up in any value

--- The reads of a function, and of those defined inside it.
---@param code any
---@param reads? grain.Reads to add to
---@return grain.Reads
function bytecode.reads(code, reads)
   reads = reads or { globals = {}, upvalues = {}, fields = {} }
   for position = 1, util.funcinfo(code).bytecodes - 1 do
      local opcode, _, _, key, operand = decode(code, position)
      if opcode == GET_FIELD then
         table.insert(reads.fields, util.funck(code, -1 - key))
      elseif opcode == GET_GLOBAL then
         table.insert(reads.globals, path_from(code, position, util.funck(code, -1 - operand)))
      elseif opcode == SET_GLOBAL then
         table.insert(reads.globals, { util.funck(code, -1 - operand) })
      elseif opcode == GET_UPVALUE then
         local name = util.funcuvname(code, operand) or ""
         reads.upvalues[name] = reads.upvalues[name] or {}
         table.insert(reads.upvalues[name], path_from(code, position, name))
      end
   end
   for _, child in ipairs(bytecode.children(code)) do
      bytecode.reads(child, reads)
   end
   return reads
end

return bytecode
