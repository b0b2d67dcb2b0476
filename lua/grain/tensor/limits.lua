-- The ranges and precisions of the dtypes.

local check = require "grain.core.check"

local limits = {}

--- The bits of each float's exponent and fraction.
local FLOATS = { float16 = { 5, 10 }, bfloat16 = { 8, 7 }, float32 = { 8, 23 }, float64 = { 11, 52 } }
local FLOAT = check.required(check.one_of({ "float16", "bfloat16", "float32", "float64" }))
local INTEGER = check.required(check.one_of({ "uint8", "int8", "int16", "int32", "int64" }))

--- A floating-point dtype's `bits`, its `min` and `max`, the gap `eps` above 1, and `tiny`, its least normal
--- number above 0.
---@param dtype string
---@return { bits: integer, min: number, max: number, eps: number, tiny: number }
function limits.finfo(dtype)
   local exponent, fraction = unpack(FLOATS[check.argument("finfo", "dtype", dtype, FLOAT)])
   local highest, eps = 2 ^ (exponent - 1) - 1, 2 ^ -fraction
   local max = (2 - eps) * 2 ^ highest
   return { bits = 1 + exponent + fraction, min = -max, max = max, eps = eps, tiny = 2 ^ (1 - highest) }
end

--- An integer dtype's `bits`, `min` and `max`. The `max` of int64 is the largest that a Lua number holds too.
---@param dtype string
---@return { bits: integer, min: number, max: number }
function limits.iinfo(dtype)
   local bits = tonumber(check.argument("iinfo", "dtype", dtype, INTEGER):match("%d+"))
   local min = dtype == "uint8" and 0 or -2 ^ (bits - 1)
   return { bits = bits, min = min, max = min + 2 ^ bits - (bits == 64 and 2 ^ 10 or 1) }
end

return limits
