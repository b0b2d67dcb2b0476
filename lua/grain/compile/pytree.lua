-- Arguments and results as a pattern, which is fixed, and the tensors that fill it.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"

local is_tensor, is_plain = handles.is_tensor, check.is_plain

local structure = {}

local DEEPEST = 100

--- Stands for a tensor in a pattern.
local TENSOR = {}

---@class grain.Pattern
---@field keys any[]
---@field items any[] for each key: TENSOR, a pattern, or a list of the one value
local Pattern = {}

--- Describes a plain table, and adds its tensors to `tensors`. Objects count by their identity, and so do
--- the tables among the keys of `captured`.
---@param value table
---@param tensors grain.Tensor[]
---@param captured table
---@param depth? integer
---@return grain.Pattern
function structure.describe(value, tensors, captured, depth)
   if (depth or 0) > DEEPEST then
      errors.raise("compile: an argument or result holds itself, or is nested over %d deep", DEEPEST)
   end
   local keys, items = {}, {}
   for key, item in entries(value) do
      local pattern = is_plain(item)
         and not captured[item]
         and structure.describe(item, tensors, captured, (depth or 0) + 1)
      tensors[#tensors + 1] = is_tensor(item) and item or nil
      keys[#keys + 1], items[#items + 1] = key, pattern or (is_tensor(item) and TENSOR) or { item }
   end
   return setmetatable({ keys = keys, items = items }, Pattern)
end

--- Equal, but telling the two zeros apart and counting NaN as itself.
---@param a any
---@param b any
---@return boolean
function structure.same(a, b)
   if rawequal(a, b) then
      return a ~= 0 or 1 / a == 1 / b
   end
   return type(a) == "number" and a ~= a and b ~= b
end

---@param value table
---@return integer
function structure.count(value)
   local count = 0
   for _ in entries(value) do
      count = count + 1
   end
   return count
end

--- Whether a table fits a pattern. Adds its tensors to `tensors`, in the pattern's order.
---@param pattern grain.Pattern
---@param value table
---@param tensors grain.Tensor[]
---@return boolean
function structure.match(pattern, value, tensors)
   local keys, items = pattern.keys, pattern.items
   for i = 1, #keys do
      local item, found = items[i], value[keys[i]]
      if item == TENSOR and is_tensor(found) then
         tensors[#tensors + 1] = found
      elseif getmetatable(item) == Pattern then
         if not (is_plain(found) and structure.match(item, found, tensors)) then
            return false
         end
      elseif item == TENSOR or not structure.same(item[1], found) then
         return false
      end
   end
   return structure.count(value) == #keys
end

--- A new table of that pattern, with the tensors from position `used` + 1 on.
---@param pattern grain.Pattern
---@param tensors grain.Tensor[]
---@param used integer
---@return table value, integer used
function structure.fill(pattern, tensors, used)
   local value, keys, items = {}, pattern.keys, pattern.items
   for i = 1, #keys do
      local item = items[i]
      if item == TENSOR then
         value[keys[i]], used = tensors[used + 1], used + 1
      elseif getmetatable(item) == Pattern then
         value[keys[i]], used = structure.fill(item, tensors, used)
      else
         value[keys[i]] = item[1]
      end
   end
   return value, used
end

--- Calls `visit` with each value in a pattern that is neither a tensor nor a plain table.
---@param pattern grain.Pattern
---@param visit fun(value: any)
function structure.each_constant(pattern, visit)
   for _, item in ipairs(pattern.items) do
      if getmetatable(item) == Pattern then
         structure.each_constant(item, visit)
      elseif item ~= TENSOR then
         visit(item[1])
      end
   end
end

return structure
