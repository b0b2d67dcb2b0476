-- Calling a function that must not yield, because its caller is recording every op that runs.

local errors = require "grain.core.errors"
local pack = require "grain.core.pack"

--- As `fn(...)`. A yield across a C function, as `gsub` is, raises.
---@param who string
---@param fn function
---@param ... any
---@return any ...
return function(who, fn, ...)
   local arguments, outcome = pack(...), {}
   string.gsub(".", ".", function()
      outcome = pack(pcall(fn, unpack(arguments, 1, arguments.n)))
   end)
   if not outcome[1] and type(outcome[2]) == "string" and outcome[2]:find("attempt to yield across") then
      errors.raise("%s: its function cannot yield, since the ops of other code would be recorded too", who)
   end
   return errors.propagate(unpack(outcome, 1, outcome.n))
end
