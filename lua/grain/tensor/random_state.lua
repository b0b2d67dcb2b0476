-- Saving and restoring the state of every random generator that `grain.seed` seeds.

local StateReader = require "grain.tensor.state_reader"
local errors = require "grain.core.errors"
local random = require "grain.ffi.random"

--- `shared` is set during a parallel training: the generators that the ranks have in common.
---@class grain.random_state
---@field shared? grain.RandomSnapshot
local random_state = {}

---@class grain.RandomSnapshot
---@field streams grain.Tensor a seed and a count of draws for the CPU, and for each GPU
---@field math_random grain.Tensor
---@field shared? grain.RandomSnapshot

---@return grain.RandomSnapshot
function random_state.capture()
   return {
      streams = random.streams():keep(),
      math_random = random.lua_state():keep(),
      shared = random_state.shared,
   }
end

---@param snapshot grain.RandomSnapshot
function random_state.restore(snapshot)
   random.set_streams(snapshot.streams)
   random.set_lua_state(snapshot.math_random)
   random_state.shared = snapshot.shared or random_state.shared
end

--- Checks a snapshot that comes from a file.
---@param stored grain.StateReader
---@return grain.RandomSnapshot
function random_state.read(stored)
   local now = random_state.capture()
   return {
      streams = stored:tensor("streams", now.streams),
      math_random = stored:tensor("math_random", now.math_random),
      shared = now.shared and stored:has("shared") and random_state.read(stored:part("shared")) or nil,
   }
end

--- Calls `fn(...)` with the generators at a snapshot, and then puts them back as they were.
---@param snapshot grain.RandomSnapshot
---@param fn function
---@param ... any
---@return any result, grain.RandomSnapshot after where `fn` left them
function random_state.under(snapshot, fn, ...)
   local before = random_state.capture()
   random_state.restore(snapshot)
   local ok, result = pcall(fn, ...)
   local after = random_state.capture()
   random_state.restore(before)
   return errors.propagate(ok, result, after)
end

local meta = {
   __name = "random state",
   __state = {
      get = random_state.capture,
      prepare = function(_, content)
         local snapshot = random_state.read(StateReader.open(content, "the random generators", "streams"))
         return function()
            random_state.restore(snapshot)
         end
      end,
   },
}

--- Returns an object that represents every random generator: each device's, which the loaders use too, and
--- `math.random`. Saving it stores their current state, and loading into it restores that state.
---@return table
function random_state.random_state()
   return setmetatable({}, meta)
end

return random_state
