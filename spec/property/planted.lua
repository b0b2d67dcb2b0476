-- Subjects that each have one kind of fault, to prove that it would be found.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local grain = require "grain"
local paths = require "grain.core.paths"
local system = require "spec.support.system"

ffi.cdef "void _exit(int status);"

local function checked(x, count)
   check.argument("planted", "x", x, check.tensor()):numel()
   return check.argument("planted", "count", count, check.integer())
end

--- Starting the process again takes time, so each way to end it is taken once.
local function is_first(name)
   return not paths.exists(name) and system.write(name, "")
end

local FUNCTIONS = {
   sound = checked,
   lenient = function(x, count)
      checked(x, tonumber(count))
   end,
   raw = function(x, count)
      check.merge(checked(x, count) == 13 and count or {})
   end,
   hasty = function(x, count)
      if checked(x, count) == 13 then
         x:zero_()
         errors.raise("planted: 13 is unlucky")
      end
   end,
   aliasing = function(x, count)
      checked(x, count)
      return x.ndim == 2 and grain.tensor(rawequal(x:contiguous(), x)) or nil
   end,
   crashing = function(x, count)
      if checked(x, count) == 13 and is_first("crash") then
         ffi.C._exit(139)
      end
   end,
   hanging = function(x, count)
      local hangs = checked(x, count) == 13 and is_first("hang")
      repeat
      until not hangs
   end,
}

return function()
   local subjects = {}
   for _, name in ipairs(check.names(FUNCTIONS)) do
      local function calls()
         return { { name = name, fn = FUNCTIONS[name], args = { grain.ones(2, 2), 1, n = 2 } } }
      end
      subjects[#subjects + 1] = { title = "planted", calls = calls }
   end
   subjects[#subjects + 1] = {
      title = "planted",
      must_call = "absent",
      calls = function()
         return {}
      end,
   }
   return subjects
end
