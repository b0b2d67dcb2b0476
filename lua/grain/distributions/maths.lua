-- Arithmetic on shapes, probabilities and their logarithms, which the families share.

local errors = require "grain.core.errors"
local finfo = require("grain.tensor.limits").finfo
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local maths = { LOG_2PI = math.log(2 * math.pi), EULER = 0.5772156649015329 }

--- The lists one after another.
---@param ... any[]
---@return any[]
function maths.join(...)
   local shape = {}
   for _, part in ipairs({ ... }) do
      table.move(part, 1, #part, #shape + 1, shape)
   end
   return shape
end

--- A shape without its last `count` sizes, and those.
---@param shape integer[]
---@param count integer
---@return integer[], integer[]
function maths.split(shape, count)
   return { unpack(shape, 1, #shape - count) }, { unpack(shape, #shape - count + 1) }
end

---@param who string
---@param a integer[]
---@param b integer[]
---@return integer[]
function maths.broadcast(who, a, b)
   local shape, rank = {}, math.max(#a, #b)
   for axis = 1, rank do
      local first, second = a[axis - rank + #a] or 1, b[axis - rank + #b] or 1
      if first ~= second and first ~= 1 and second ~= 1 then
         errors.raise(
            "%s: shapes %s and %s do not broadcast together",
            who,
            tables.shape_text(a),
            tables.shape_text(b)
         )
      end
      shape[axis] = first == 1 and second or first
   end
   return shape
end

---@param x grain.Tensor
---@param count integer
---@return grain.Tensor
function maths.sum_last(x, count)
   for _ = 1, count do
      x = x:sum(-1)
   end
   return x
end

--- The options that make a new tensor like `x`.
---@param x grain.Tensor
---@return table
function maths.like(x)
   return { dtype = x.dtype, device = x.device }
end

--- `x`, kept above 0 where it has underflowed.
---@param x grain.Tensor
---@return grain.Tensor
function maths.above_zero(x)
   return (x:clamp(finfo(x.dtype).tiny))
end

--- `x`, kept strictly between `low`, which is 0 or -1, and 1.
---@param x grain.Tensor
---@param low number
---@return grain.Tensor
function maths.inside_unit(x, low)
   local limits = finfo(x.dtype)
   local high = 1 - limits.eps / 2
   return (x:clamp(low == 0 and limits.tiny or -high, high))
end

--- Uniform numbers that are neither 0 nor 1. They are float64, so that they reach far into a tail.
---@param shape integer[]
---@param device string
---@return grain.Tensor
function maths.open_uniform(shape, device)
   return (ops.rand(shape, { dtype = "float64", device = device }):clamp(2 ^ -54))
end

--- log(x), with a gradient of 0 where x is 0.
---@param x grain.Tensor
---@return grain.Tensor
function maths.log(x)
   local is_zero = x:eq(0)
   return (ops.where(is_zero, -math.huge, ops.where(is_zero, 1, x):log()))
end

--- log(1 - x), likewise.
---@param x grain.Tensor
---@return grain.Tensor
function maths.log1m(x)
   local is_one = x:eq(1)
   return (ops.where(is_one, -math.huge, ops.where(is_one, 0, x):neg():log1p()))
end

--- x times a logarithm, where 0 log 0 is 0.
---@param x grain.Tensor
---@param logarithm grain.Tensor
---@return grain.Tensor
function maths.times_log(x, logarithm)
   return x * ops.where(x:eq(0):logical_and(logarithm:isinf()), 0, logarithm)
end

--- p log(p / q), from p and the two logarithms.
---@param p grain.Tensor
---@param log_p grain.Tensor
---@param log_q grain.Tensor
---@return grain.Tensor
function maths.relative_entropy(p, log_p, log_q)
   local never = log_p:eq(-math.huge)
   local ruled_out = log_q:eq(-math.huge):logical_and(never:logical_not())
   return (ops.where(ruled_out, math.huge, p * ops.where(never:logical_or(ruled_out), 0, log_p - log_q)))
end

--- The logarithm of the beta function.
---@param a grain.Tensor
---@param b grain.Tensor
---@return grain.Tensor
function maths.log_beta(a, b)
   return a:lgamma() + b:lgamma() - (a + b):lgamma()
end

return maths
