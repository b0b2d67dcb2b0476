-- Converting between tensors and nested Lua tables.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"
local next = require "grain.core.next"

local tables = {}

-- Deeper than any tensor, so that a table that holds itself is an error too.
local DEEPEST = 32
-- The FFI cannot make a larger array of doubles.
local MOST_VALUES = 2 ^ 28 - 16
local DEEPEST_MAPPED = 200

--- A shape as messages write it: "2x3".
---@param shape integer[]
---@return string
function tables.shape_text(shape)
   local sizes = {}
   for i, size in ipairs(shape) do
      sizes[i] = tostring(size)
   end
   return #shape == 0 and "scalar" or table.concat(sizes, "x")
end

--- The number of elements in a shape.
---@param shape integer[]
---@return integer
function tables.count(shape)
   local count = 1
   for _, size in ipairs(shape) do
      count = count * size
   end
   return count
end

---@param who string
---@param value any
---@param fn fun(value: any): any
---@param copies table<table, table>
---@param depth integer
---@return any
local function map(who, value, fn, copies, depth)
   if not check.is_plain(value) then
      return (fn(value))
   elseif not copies[value] then
      if depth > DEEPEST_MAPPED then
         errors.raise("%s: the tables are nested more than %d deep", who, DEEPEST_MAPPED)
      end
      copies[value] = {}
      for key, item in entries(value) do
         copies[value][key] = map(who, item, fn, copies, depth + 1)
      end
   end
   return copies[value]
end
jit.off(map) -- a JIT trace would keep `fn` alive, and the tensors that it holds

--- A copy of nested plain tables, with `fn` applied to every other value in them.
---@param who string
---@param value any
---@param fn fun(value: any): any
---@return any
function tables.map(who, value, fn)
   return (map(who, value, fn, {}, 1))
end

--- The shape that the first elements suggest, the count of values, and the first value.
---@param values any
---@return integer[], number, any
local function measure(values)
   local shape, count = {}, 1
   while check.is_plain(values) and #shape < DEEPEST do
      if #values == 0 and next(values) then
         errors.raise("tensor: expected a list, but got a table with named fields")
      end
      shape[#shape + 1], count, values = #values, count * #values, values[1]
   end
   if count > MOST_VALUES or #shape == DEEPEST then
      errors.raise("tensor: the table is too large or too deeply nested")
   end
   return shape, count, values
end

---@param values any
---@param dtype? string
---@return grain.Tensor
function tables.to_tensor(values, dtype)
   local shape, count, first = measure(values)
   local path, used = {}, 0

   local function reject(depth, expected, found)
      local place = depth > 1 and " at [" .. table.concat(path, "][", 1, depth - 1) .. "]" or ""
      errors.raise("tensor: expected %s%s, but got %s", expected, place, found)
   end

   local function copy(out, value, depth)
      local size = shape[depth]
      if not size then
         if handles.is_tensor(value) then
            reject(depth, "a number", "a tensor; use grain.stack to join tensors")
         elseif type(value) ~= "number" and type(value) ~= "boolean" then
            reject(depth, "a number", errors.describe(value))
         elseif
            not dtype
            and type(first) == "boolean"
            and value
            and value ~= true
            and value ~= 0
            and value ~= 1
         then
            reject(depth, "true or false, like the first element,", errors.describe(value))
         end
         out[used], used = value == true and 1 or value or 0, used + 1
      elseif not check.is_plain(value) or #value ~= size then
         reject(
            depth,
            "a list of " .. size,
            check.is_plain(value) and "one of " .. #value or errors.describe(value)
         )
      else
         for i = 1, size do
            path[depth] = i
            copy(out, value[i], depth + 1)
         end
      end
   end

   return native.from_values(
      shape,
      count,
      dtype or (type(first) == "boolean" and "bool" or "float32"),
      function(out)
         copy(out, values, 1)
      end
   )
end

--- The value at one depth of nested lists, and the count of elements used after it. It is not a closure,
--- since a JIT trace would keep one alive, with all the elements.
---@param values any
---@param used integer
---@param shape integer[]
---@param depth integer
---@param is_bool boolean
---@return any, integer
local function build(values, used, shape, depth, is_bool)
   if not shape[depth] then
      if is_bool then
         return values[used] ~= 0, used + 1
      end
      return values[used], used + 1
   end
   local list = {}
   for i = 1, shape[depth] do
      list[i], used = build(values, used, shape, depth + 1, is_bool)
   end
   return list, used
end

--- Raises if `x` holds an int64 that a Lua number would round.
---@param who string
---@param x grain.Tensor
function tables.check_exact(who, x)
   if x.dtype ~= "int64" then
      return
   end
   local numbers = x:to("float64")
   if numbers:to("int64"):ne(x):logical_or(numbers:ge(2 ^ 63)):any():item() then
      errors.raise(
         '%s: a Lua number would round an int64 beyond 2^53; to allow that, use x:to("float64") first',
         who
      )
   end
end

---@param x grain.Tensor
---@return any
function tables.to_table(x)
   local shape, is_bool, count = x.shape, x.dtype == "bool", 1
   for _, size in ipairs(shape) do
      count = count * size
      if count > MOST_VALUES or size > 2 ^ 26 then
         errors.raise("totable: shape %s is too large for Lua tables", tables.shape_text(shape))
      end
   end
   local values = native.values(x)
   for i = 0, x.dtype == "int64" and count - 1 or -1 do
      if math.abs(values[i]) >= 2 ^ 53 then
         tables.check_exact("totable", x)
         break
      end
   end
   return (build(values, 0, shape, 1, is_bool))
end

return tables
