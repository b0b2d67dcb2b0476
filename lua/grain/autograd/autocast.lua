-- Mixed precision: `grain.autocast`. The runtime decides which op runs in which dtype.

local check = require "grain.core.check"
local modes = require "grain.ffi.modes"

local CALLABLE = check.callable()

local LOWER = check.rule('"bfloat16", "float16", or false for off', function(value)
   return not value or value == "bfloat16" or value == "float16"
end)()

--- Calls `fn(...)` in mixed precision: matmuls, convolutions and attention run in `dtype`, and losses,
--- softmax and sums in float32. A `dtype` of nil or false turns autocast off for the call.
---@param dtype "bfloat16"|"float16"|false|nil
---@param fn function
---@param ... any
---@return any ...
local function autocast(dtype, fn, ...)
   check.argument("autocast", "dtype", dtype or false, LOWER)
   check.argument("autocast", "fn", fn, CALLABLE)
   return modes.with("autocast_off", not dtype, modes.with, "autocast", dtype or false, fn, ...)
end

return { autocast = autocast }
