-- Keeping whole numbers exact on their way into tensors, since they may be ids.

local native = require "grain.ffi.native"

local exact_integers = {}

local BILLION, INT64_LIMIT = 1e9, "9223372036854775808"
--- Beyond this there are no ids or counts, only magnitudes such as a mask's -1e30.
local LARGEST = 2 ^ 64

--- Whether nested lists have a whole number that float32 would round.
---@param value any
---@return boolean
function exact_integers.need_float64(value)
   if type(value) == "number" then
      local size = math.abs(value)
      return size > 2 ^ 24 and size <= LARGEST and size % 1 == 0 and math.frexp(size) * 2 ^ 24 % 1 ~= 0
   end
   for i = 1, type(value) == "table" and #value or 0 do
      if exact_integers.need_float64(value[i]) then
         return true
      end
   end
   return false
end

--- Which cells a conversion has changed. A float may round fractions, but not a column of whole numbers.
---@param x grain.Tensor
---@param exact grain.Tensor the float64 matrix that `x` was converted from
---@param unfilled grain.Tensor that matrix with NaN for its missing cells
---@return grain.Tensor
function exact_integers.changed_cells(x, exact, unfilled)
   local differs = x:to("float64"):ne(exact)
   if not x.dtype:find("float") then
      return differs
   end
   local fractions = unfilled:floor():lt(unfilled):logical_or(unfilled:abs():gt(LARGEST)):any(1)
   local rounded = differs:logical_and(unfilled:eq(unfilled)):logical_and(fractions:eq(0))
   return (x:isinf():ne(exact:isinf()):logical_or(rounded))
end

--- A whole number in an int64's range, as `high * BILLION + low`, in which each part fits a double.
---@param word any
---@return number? high, number? low
function exact_integers.split(word)
   local minus, digits = word:match("^(%-?)([1-9]%d*)$")
   if word == "0" then
      return 0, 0
   elseif digits and (#digits < #INT64_LIMIT or #digits == #INT64_LIMIT and digits < INT64_LIMIT) then
      return tonumber(minus .. "0" .. digits:sub(1, -10)), tonumber(minus .. digits:sub(-9))
   end
end

---@param highs any
---@param lows any the cells, which it replaces
---@param rows integer
---@param parts_of function
---@param ... any
local function split_cells(highs, lows, rows, parts_of, ...)
   for i = 0, rows - 1 do
      if lows[i] == lows[i] then
         highs[i], lows[i] = parts_of(lows[i], i + 1, ...)
      end
   end
end

---@param values any
---@param source any
---@param rows integer
local function copy_values(values, source, rows)
   for i = 0, rows - 1 do
      values[i] = source[i]
   end
end

--- Replaces each cell that is not NaN by the low part of a number, and returns the int64 to add to each.
---@param cells grain.Tensor a float64 vector
---@param parts_of fun(cell: number, row: integer, ...): number?, number? as `split` gives them
---@param ... any for `parts_of`
---@return grain.Tensor
function exact_integers.take_high_parts(cells, parts_of, ...)
   local rows, lows = cells:numel(), native.values(cells)
   local highs = native.from_values({ rows }, rows, "int64", split_cells, lows, rows, parts_of, ...)
   cells:copy_(native.from_values({ rows }, rows, "float64", copy_values, lows, rows))
   return highs * BILLION
end

return exact_integers
