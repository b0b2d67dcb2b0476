-- Making only rank 0 print and save. An unchanged script runs the same code on every rank, so this starts
-- once `fit` has gone parallel. It ends when the script uses grain.distributed, and so handles ranks itself.

local comm = require "grain.ffi.comm"
local errors = require "grain.core.errors"

local rank_zero = {}

local is_aware, is_on = false, false

function rank_zero.enter()
   is_on = not is_aware
   comm.mute_output(is_on and comm.rank > 0)
end

function rank_zero.leave()
   is_aware = true
   rank_zero.enter()
end

--- Calls `fn(...)` on this rank alone, so that a save inside it does not wait for the others.
---@param fn function
---@param ... any
function rank_zero.alone(fn, ...)
   local was_on = is_on
   is_on = false
   local ok, problem = pcall(fn, ...)
   is_on = was_on
   errors.propagate(ok, problem)
end

--- Calls `write` on the ranks that should write this path. Afterwards every rank can read the file.
---@param path string
---@param write fun()
function rank_zero.save(path, write)
   if not is_on or comm.rank == 0 then
      write()
   end
   -- A path of a rank's own, such as a temporary one, is for that rank to write.
   if is_on and comm.gather_strings("save", path)[1] ~= path then
      write()
   end
end

return rank_zero
