-- A script that knows nothing of ranks runs alike on all of them. So once `fit` has made it parallel, the
-- first rank prints and saves for all, until the script shows that it does know, by using grain.distributed.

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

--- Calls `fn(...)`, which only this rank does.
---@param fn function
---@param ... any
function rank_zero.alone(fn, ...)
   local was_on = is_on
   is_on = false
   local ok, problem = pcall(fn, ...)
   is_on = was_on
   errors.propagate(ok, problem)
end

--- Calls `write` where it should be. When this returns, every rank can read the file.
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
