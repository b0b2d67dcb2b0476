-- Pytrees: splitting nested arguments or results into a fixed structure, the spec, and a list of tensors.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"

local is_tensor, is_plain = handles.is_tensor, check.is_plain

local pytree = {}

local DEEPEST = 100

--- Stands for a tensor in a spec.
local TENSOR = {}

---@class grain.TreeSpec
---@field keys any[]
---@field items any[] for each key: TENSOR, a spec, or a list of the one value
local TreeSpec = {}

--- Returns the spec of a plain table, and appends its tensors to `tensors`. Objects are compared by identity,
--- and so are the tables that are keys of `captured`.
---@param value table
---@param tensors grain.Tensor[]
---@param captured table
---@param depth? integer
---@return grain.TreeSpec
function pytree.describe(value, tensors, captured, depth)
   if (depth or 0) > DEEPEST then
      errors.raise("compile: an argument or result holds itself, or is nested over %d deep", DEEPEST)
   end
   local keys, items = {}, {}
   for key, item in entries(value) do
      local spec = is_plain(item)
         and not captured[item]
         and pytree.describe(item, tensors, captured, (depth or 0) + 1)
      tensors[#tensors + 1] = is_tensor(item) and item or nil
      keys[#keys + 1], items[#items + 1] = key, spec or (is_tensor(item) and TENSOR) or { item }
   end
   return setmetatable({ keys = keys, items = items }, TreeSpec)
end

--- Equality, except that 0 differs from -0 and NaN equals NaN.
---@param a any
---@param b any
---@return boolean
function pytree.same(a, b)
   if rawequal(a, b) then
      return a ~= 0 or 1 / a == 1 / b
   end
   return type(a) == "number" and a ~= a and b ~= b
end

---@param value table
---@return integer
function pytree.count(value)
   local count = 0
   for _ in entries(value) do
      count = count + 1
   end
   return count
end

--- Whether a table matches a spec. Appends its tensors to `tensors`, in the spec's order.
---@param spec grain.TreeSpec
---@param value table
---@param tensors grain.Tensor[]
---@return boolean
function pytree.match(spec, value, tensors)
   local keys, items = spec.keys, spec.items
   for i = 1, #keys do
      local item, found = items[i], value[keys[i]]
      if item == TENSOR and is_tensor(found) then
         tensors[#tensors + 1] = found
      elseif getmetatable(item) == TreeSpec then
         if not (is_plain(found) and pytree.match(item, found, tensors)) then
            return false
         end
      elseif item == TENSOR or not pytree.same(item[1], found) then
         return false
      end
   end
   return pytree.count(value) == #keys
end

--- Builds a table from a spec, with the tensors from position `used` + 1 on.
---@param spec grain.TreeSpec
---@param tensors grain.Tensor[]
---@param used integer
---@return table value, integer used
function pytree.fill(spec, tensors, used)
   local value, keys, items = {}, spec.keys, spec.items
   for i = 1, #keys do
      local item = items[i]
      if item == TENSOR then
         value[keys[i]], used = tensors[used + 1], used + 1
      elseif getmetatable(item) == TreeSpec then
         value[keys[i]], used = pytree.fill(item, tensors, used)
      else
         value[keys[i]] = item[1]
      end
   end
   return value, used
end

--- Calls `visit` with each value in a spec that is neither a tensor nor a plain table.
---@param spec grain.TreeSpec
---@param visit fun(value: any)
function pytree.each_constant(spec, visit)
   for _, item in ipairs(spec.items) do
      if getmetatable(item) == TreeSpec then
         pytree.each_constant(item, visit)
      elseif item ~= TENSOR then
         visit(item[1])
      end
   end
end

return pytree
