-- A number that differs between probes, as the list of its values. Arithmetic on it gives a plain number if
-- the result is the same in all of them.

local entries = require "grain.core.entries"

---@class grain.Series: { [integer]: number }
---@operator add(any): any
---@operator sub(any): any
---@operator mul(any): any
---@operator div(any): any
local Series = {}

local series = {}

---@param values number[] one for each probe
---@return any a number or a series
function series.of(values)
   for i = 2, #values do
      if values[i] ~= values[1] and values[1] == values[1] then
         return setmetatable(values, Series)
      end
   end
   return values[1]
end

---@param value any
---@return boolean
function series.varies(value)
   return getmetatable(value) == Series
end

--- Applies `fn` in each probe.
---@param fn fun(a: number, b: number): number
---@param a any
---@param b? any
---@return any
function series.map(fn, a, b)
   local a_varies, b_varies = series.varies(a), series.varies(b)
   if not a_varies and not b_varies then
      return fn(a, b)
   end
   local values = {}
   for i = 1, a_varies and #a or #b do
      values[i] = fn(a_varies and a[i] or a, b_varies and b[i] or b)
   end
   return series.of(values)
end

--- The least and the greatest value of a number or a series.
---@param value any
---@return number, number
function series.range(value)
   local least, greatest = math.huge, -math.huge
   for _, own in ipairs(series.varies(value) and value or { value }) do
      least, greatest = math.min(least, own), math.max(greatest, own)
   end
   return least, greatest
end

--- Whether two lists of numbers and series are the same in every probe.
---@param a any[]
---@param b any[]
---@return boolean
function series.match(a, b)
   for i = 1, #a do
      if #a ~= #b or a[i] - b[i] ~= 0 then
         return false
      end
   end
   return #a == #b
end

--- Whether nothing varies in these lists.
---@param ... any[]
---@return boolean
function series.are_fixed(...)
   for _, list in ipairs({ ... }) do
      for _, value in ipairs(list) do
         if series.varies(value) then
            return false
         end
      end
   end
   return true
end

for name, fn in entries({
   __add = function(a, b)
      return a + b
   end,
   __sub = function(a, b)
      return a - b
   end,
   __mul = function(a, b)
      return a * b
   end,
   __div = function(a, b)
      return a / b
   end,
}) do
   Series[name] = function(a, b)
      return series.map(fn, a, b)
   end
end

return series
