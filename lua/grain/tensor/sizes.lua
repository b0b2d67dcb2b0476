-- The sizes of tensors while a model is exported with dynamic axes.
--
-- A size that depends on such an axis is an object that acts as a number. Arithmetic on it is recorded, as
-- is each comparison, and an op takes it wherever it takes a number. It is cdata, since a table could not be
-- compared with a number.

local invoke = require "grain.ffi.invoke"
local ops = require "grain.tensor.ops"
local symbols = require "grain.ffi.symbols"

local meta = {}
local size_in = symbols.define_sizes(meta)

---@param size any
---@return number?
local function value_of(size)
   return invoke.is_size(size) and size.value or type(size) == "number" and size or nil
end

local ARITHMETIC = { "add", "+", "sub", "-", "mul", "*", "div", "/", "mod", "%", "pow", "^" }
for i = 1, #ARITHMETIC, 2 do
   local event, sign = "__" .. ARITHMETIC[i], ARITHMETIC[i + 1]
   meta[event] = function(a, b)
      if type(b) == "table" then
         return getmetatable(b)[event](a, b)
      end
      return size_in(ops.size_arithmetic(a, sign, b))
   end
end

function meta.__unm(a)
   return 0 - a
end

function meta.__tostring(a)
   return tostring(a.value)
end

--- Has the graph check that a comparison turns out as it did now.
---@param holds boolean
---@param a any
---@param sign string
---@param b any
---@param opposite string the sign between b and a, if it does not hold
---@return boolean holds
local function compared(holds, a, sign, b, opposite)
   ops.size_check(holds and a or b, holds and sign or opposite, holds and b or a)
   return holds
end

function meta.__lt(a, b)
   return compared(value_of(a) < value_of(b), a, "<", b, "<=")
end

function meta.__le(a, b)
   return compared(value_of(a) <= value_of(b), a, "<=", b, "<")
end

function meta.__eq(a, b)
   return value_of(a) ~= nil and value_of(b) ~= nil and compared(value_of(a) == value_of(b), a, "==", b, "~=")
end

--- The size of an axis of a tensor that is being recorded: a number, if no dynamic axis affects it.
---@param x grain.Tensor
---@param axis integer
---@return any
return function(x, axis)
   return size_in(ops.axis_size(x, axis))
end
