-- `grain.init`: parameter initializers. Each fills a tensor in place and returns it.

local by_name = require "grain.core.positional"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local lazy_require = require "grain.core.lazy_require"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local init = {}

local TENSOR = check.tensor()

--- A detached view, through which a parameter can be written in place.
---@param who string
---@param x any
---@return grain.Tensor
local function writable(who, x)
   return (ops.detach(check.argument(who, "x", x, TENSOR)))
end

---@param who string
---@param x any
---@return grain.Tensor
local function writable_floats(who, x)
   local target = writable(who, x)
   if not target.dtype:find("float") then
      errors.raise("%s: the tensor must be floating-point, not %s", who, target.dtype)
   end
   return target
end

local UNIFORM = { { "low", check.number(0) }, { "high", check.number(1) } }
local NORMAL = { { "mean", check.number(0) }, { "std", check.nonnegative(1) } }
local TRUNCATED =
   { NORMAL[1], { "std", check.positive(1) }, { "low", check.number(-2) }, { "high", check.number(2) } }

--- The checked values of parameters that are given in order, or by name in a last table.
---@param who string
---@param parameters table[] the name and the rule of each
---@param ... any
---@return any ...
local function numbers(who, parameters, ...)
   local names, rules, values = {}, {}, {}
   for i, parameter in ipairs(parameters) do
      names[i], rules[parameter[1]] = parameter[1], parameter[2]
   end
   local given = check.options(who, by_name(who, names, 1, ...), rules)
   for i, name in ipairs(names) do
      values[i] = given[name]
   end
   return unpack(values)
end

---@param x grain.Tensor
---@return grain.Tensor
function init.zeros(x)
   ops.zero_(writable("zeros", x))
   return x
end

---@param x grain.Tensor
---@return grain.Tensor
function init.ones(x)
   ops.fill_(writable("ones", x), 1)
   return x
end

---@param x grain.Tensor
---@param value number
---@return grain.Tensor
function init.constant(x, value)
   ops.fill_(writable("constant", x), check.argument("constant", "value", value, check.number()))
   return x
end

---@param x grain.Tensor
---@param low? number|table
---@param high? number|table
---@return grain.Tensor
function init.uniform(x, low, high)
   local target = writable_floats("uniform", x)
   low, high = numbers("uniform", UNIFORM, low, high)
   if low > high then
      errors.raise("uniform: low (%g) is above high (%g)", low, high)
   end
   ops.copy_(target, ops.rand_like(target) * (high - low) + low)
   return x
end

---@param x grain.Tensor
---@param mean? number|table
---@param std? number|table
---@return grain.Tensor
function init.normal(x, mean, std)
   local target = writable_floats("normal", x)
   mean, std = numbers("normal", NORMAL, mean, std)
   ops.copy_(target, ops.randn_like(target) * std + mean)
   return x
end

--- Fills with normal values that lie between `low` and `high`. Those are values, not counts of deviations.
---@param x grain.Tensor
---@param mean? number|table
---@param std? number|table
---@param low? number|table
---@param high? number|table
---@return grain.Tensor
function init.trunc_normal(x, mean, std, low, high)
   local target = writable_floats("trunc_normal", x)
   mean, std, low, high = numbers("trunc_normal", TRUNCATED, mean, std, low, high)
   if low >= high then
      errors.raise("trunc_normal: low (%g) is not below high (%g)", low, high)
   elseif math.max(low - mean, mean - high) > 6 * std then -- erf has too few digits left there
      errors.raise("trunc_normal: %g to %g is more than 6 deviations from the mean, %g", low, high, mean)
   end
   -- The inverse of the distribution function, at uniform points between those of the bounds.
   local scale, exact = std * math.sqrt(2), { dtype = "float64", device = target.device }
   local first, last = ops.full({}, (low - mean) / scale, exact), ops.full({}, (high - mean) / scale, exact)
   local points = ops.lerp(first:erf(), last:erf(), ops.rand(target.shape, exact))
   ops.copy_(target, (points:erfinv() * scale + mean):clamp(low, high))
   return x
end

--- How many inputs feed one output, and how many outputs one input feeds. A matrix is
--- inputs × outputs; higher ranks are outputs × inputs × kernel.
---@param who string
---@param shape integer[]
---@return number fan_in, number fan_out
local function fans(who, shape)
   if #shape < 2 then
      errors.raise(
         "%s: a tensor of shape %s has no fans; give the options fan_in and fan_out",
         who,
         tables.shape_text(shape)
      )
   elseif #shape == 2 then
      return shape[1], shape[2]
   end
   local kernel = tables.count({ unpack(shape, 3) })
   return shape[2] * kernel, shape[1] * kernel
end

---@class grain.FanOptions
---@field gain? number multiplies the spread
---@field mode? "fan_in"|"fan_out"|"fan_avg" the fan that divides the variance
---@field fan_in? number
---@field fan_out? number

--- Makes the initializer whose values have mean 0 and variance `gain^2 * scale / fan`.
---@param who string
---@param scale number
---@param mode string
---@param uniform boolean
---@return fun(x: grain.Tensor, options?: grain.FanOptions): grain.Tensor
local function scaled(who, scale, mode, uniform)
   local rules = {
      gain = check.nonnegative(1),
      mode = check.one_of({ "fan_in", "fan_out", "fan_avg" }, mode),
      fan_in = check.positive(),
      fan_out = check.positive(),
   }
   return function(x, options)
      local shape, given = writable_floats(who, x).shape, check.options(who, options, rules)
      local function fan(name, position)
         return given[name] or (select(position, fans(who, shape)))
      end
      local count = given.mode == "fan_avg" and (fan("fan_in", 1) + fan("fan_out", 2)) / 2
         or fan(given.mode, given.mode == "fan_in" and 1 or 2)
      local std = count > 0 and given.gain * math.sqrt(scale / count) or 0
      if uniform then
         return (init.uniform(x, -math.sqrt(3) * std, math.sqrt(3) * std))
      end
      return (init.normal(x, 0, std))
   end
end

init.glorot_uniform = scaled("glorot_uniform", 1, "fan_avg", true)
init.glorot_normal = scaled("glorot_normal", 1, "fan_avg", false)
init.he_uniform = scaled("he_uniform", 2, "fan_in", true)
init.he_normal = scaled("he_normal", 2, "fan_in", false)
init.lecun_uniform = scaled("lecun_uniform", 1, "fan_in", true)
init.lecun_normal = scaled("lecun_normal", 1, "fan_in", false)

local ORTHOGONAL = { gain = check.nonnegative(1) }

--- Fills with a random matrix whose rows or columns, whichever are fewer, are orthonormal (Saxe et al.,
--- 2014). The axes after the first are treated as one.
---@param x grain.Tensor
---@param options? { gain?: number }
---@return grain.Tensor
function init.orthogonal(x, options)
   local target, given = writable_floats("orthogonal", x), check.options("orthogonal", options, ORTHOGONAL)
   if x.ndim < 2 then
      errors.raise("orthogonal: a tensor of shape %s is not a matrix", tables.shape_text(x.shape))
   elseif x:numel() == 0 then
      return x
   end
   local rows, columns = x:size(1), x:numel() / x:size(1)
   local tall = ops.randn({ math.max(rows, columns), math.min(rows, columns) }, { dtype = "float64" })
   local q, r = lazy_require("grain.linalg").qr(tall)
   -- LAPACK's choice of signs is biased. With R's diagonal made positive, every Q is as likely.
   q = q * r:diag():sign() * given.gain
   ops.copy_(target, (rows < columns and q:t() or q):view(x.shape):to(x.device))
   return x
end

return init
