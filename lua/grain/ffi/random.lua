-- Reading and writing the positions of the random generators: the runtime's, and LuaJIT's own.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"

local random = {}

---@return grain.Tensor
function random.streams()
   handles.safe_point()
   handles.check(C.grb_random_streams(handles.state))
   return handles.result(0)
end

---@param rows grain.Tensor
function random.set_streams(rows)
   handles.check(C.grb_set_random_streams(handles.state, handles.id(rows)))
end

--- LuaJIT has no function that gives the state of `math.random`, but keeps it as the one upvalue of
--- that and of `math.randomseed`: four words of 64 bits. If a script has replaced both, this is a dummy.
---@return any
local function lua_words()
   for _, fn in ipairs({ math.random, math.randomseed }) do
      local _, state = debug.getupvalue(fn, 1)
      if type(state) == "userdata" and tostring(fn):find("^function: builtin#") then
         return ffi.cast("uint64_t *", state)
      end
   end
   return ffi.new("uint64_t[4]")
end

--- The state of `math.random`, as the high and the low half of each word.
---@return grain.Tensor
function random.lua_state()
   local words = lua_words()
   return native.from_values({ 4, 2 }, 8, "int64", function(halves)
      for i = 0, 3 do
         halves[2 * i], halves[2 * i + 1] = words[i] / 2 ^ 32, words[i] % 2 ^ 32
      end
   end)
end

---@param state grain.Tensor
function random.set_lua_state(state)
   local words, halves = lua_words(), native.values(state)
   for i = 0, 3 do
      words[i] = ffi.cast("uint64_t", halves[2 * i]) * 2 ^ 32 + halves[2 * i + 1]
   end
end

--- Returns a function that puts `math.random` back where it is now.
---@return fun()
function random.mark_lua_state()
   local words, bytes = lua_words(), 32
   local copy = ffi.string(words, bytes)
   return function()
      ffi.copy(words, copy, bytes)
   end
end

return random
