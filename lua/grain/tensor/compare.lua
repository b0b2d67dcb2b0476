-- Comparing whole tensors.

local check = require "grain.core.check"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local compare = {}

local TOLERANCES =
   { rtol = check.nonnegative(1e-5), atol = check.nonnegative(1e-8), equal_nan = check.boolean(false) }

--- Whether |a - b| <= atol + rtol |b| everywhere, after broadcasting.
---@param a grain.Tensor
---@param b grain.Tensor
---@param options? { rtol?: number, atol?: number, equal_nan?: boolean }
---@return boolean
function compare.allclose(a, b, options)
   local given = check.options("allclose", options, TOLERANCES)
   a = check.argument("allclose", "a", a, check.tensor()):detach():to("float64")
   b = check.argument("allclose", "b", b, check.tensor()):detach():to("float64")
   local gap = (a - b):abs()
   local close = a:eq(b) + gap:le(b:abs() * given.rtol + given.atol) * gap:lt(math.huge)
   return (given.equal_nan and close + a:ne(a) * b:ne(b) or close):all():item()
end

--- Whether two tensors have the same shape and the same values.
---@param a grain.Tensor
---@param b grain.Tensor
---@return boolean
function compare.equal(a, b)
   check.argument("equal", "a", a, check.tensor())
   check.argument("equal", "b", b, check.tensor())
   return tables.shape_text(a.shape) == tables.shape_text(b.shape) and ops.eq(a, b):all():item()
end

return compare
