-- Locks on files, which end with their holder's process.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local locks = {}

--- Returns the function that unlocks, or nil if another holds the lock.
---@param path string which need not exist
---@return function?
function locks.try(path)
   ---@type any
   local made = ffi.new("gr_lock *[1]")
   if handles.check(C.grb_lock(path, made)) == 0 then
      return nil
   end
   -- The finalizer is for a coroutine that is abandoned.
   local lock = ffi.gc(made[0], C.grb_unlock)
   return function()
      C.grb_unlock(ffi.gc(lock, nil))
   end
end

return locks
