-- A template's operators: arithmetic, comparison, looping, subscripts, and attributes with their methods.

local errors = require "grain.core.errors"
local limits = require "grain.text.jinja.limits"
local printing = require "grain.text.jinja.printing"
local strings = require "grain.text.jinja.strings"
local values = require "grain.text.jinja.values"

local builtin, describe, expect, kind_of = values.builtin, values.describe, values.expect, values.kind

local operators = {}

--- What a loop over the value visits. The caller must not change the list.
---@param value any
---@return any[]
function operators.items(value)
   local kind = kind_of(value)
   if kind == "list" or kind == "dict" or kind == "undefined" then
      limits.spend(8 * #(value.keys or value))
      return value.keys or value
   elseif kind ~= "string" then
      limits.fail("%s has no items to loop over", describe(value))
   end
   local characters, starts = {}, strings.starts(value)
   for i = 1, #starts - 1 do
      characters[i] = strings.sub(value, starts[i], starts[i + 1] - 1)
   end
   return characters
end

-- Arithmetic and comparison --------------------------------------------------------------------

-- stylua: ignore
local ARITHMETIC = {
   ["+"] = function(a, b) return a + b end,
   ["-"] = function(a, b) return a - b end,
   ["*"] = function(a, b) return a * b end,
   ["/"] = function(a, b) return a / b end,
   ["//"] = function(a, b) return math.floor(a / b) end,
   ["%"] = function(a, b) return a % b end,
   ["**"] = function(a, b) return a ^ b end,
}

--- Strings, or lists, end to end.
---@param parts table[]
---@param kind string
---@return table
local function concatenate(parts, kind)
   if kind == "string" then
      return strings.join(parts)
   end
   local all = values.list({})
   for _, part in ipairs(parts) do
      for _, item in ipairs(operators.items(part)) do
         all[#all + 1] = item
      end
      all.is_tuple = part.is_tuple
   end
   return all
end

---@param sequence table
---@param count any
---@return table
local function repeated(sequence, count)
   local parts = {}
   limits.spend(8 * math.max(expect("*", count, "integer"), 0))
   for i = 1, values.number(count) do
      parts[i] = sequence
   end
   return concatenate(parts, sequence.kind)
end

local IS_SEQUENCE = { string = true, list = true }

---@param operator string
---@param a any
---@param b any
---@return any
function operators.arithmetic(operator, a, b)
   local x, y = values.number(a), values.number(b)
   if operator == "~" then
      return strings.join({ printing.text(a), printing.text(b) })
   elseif x and y then
      if y == 0 and operator:find("[/%%]") then
         limits.fail("division by zero")
      end
      local result = ARITHMETIC[operator](x, y)
      return (operator == "/" or values.is_float(a) or values.is_float(b)) and values.float(result) or result
   elseif operator == "+" and kind_of(a) == kind_of(b) and IS_SEQUENCE[kind_of(a)] then
      return concatenate({ a, b }, a.kind)
   elseif operator == "*" and IS_SEQUENCE[kind_of(x and b or a)] then
      return repeated(x and b or a, x or b)
   end
   return limits.fail("'%s' is not supported for %s and %s", operator, describe(a), describe(b))
end

---@param item any
---@param whole any
---@return boolean
local function is_in(item, whole)
   if kind_of(whole) == "string" then
      return strings.find(whole, expect("'in' a string", item, "string")) ~= nil
   elseif kind_of(whole) == "dict" then
      return whole.items[values.hash(item)] ~= nil
   end
   for _, other in ipairs(operators.items(whole)) do
      if values.equal(item, other) then
         return true
      end
   end
   return false
end

---@type table<string, fun(a: any, b: any): boolean>
-- stylua: ignore
operators.COMPARISONS = {
   ["=="] = function(a, b) return values.equal(a, b) end,
   ["!="] = function(a, b) return not values.equal(a, b) end,
   ["<"] = values.less,
   [">"] = function(a, b) return values.less(b, a) end,
   ["<="] = function(a, b) return not values.less(b, a) end,
   [">="] = function(a, b) return not values.less(a, b) end,
   ["in"] = is_in,
   ["not in"] = function(a, b) return not is_in(a, b) end,
}

-- Subscripts and attributes --------------------------------------------------------------------

--- The positions, from 0, that a slice of so many items runs between.
---@param count integer
---@param start any
---@param stop any
---@param step integer
---@return integer first, integer past
local function bounds(count, start, stop, step)
   local low, high = step > 0 and 0 or -1, step > 0 and count or count - 1
   local function clamped(index, default)
      index = expect("a slice", index, "integer", false)
      return index and math.max(low, math.min(high, index < 0 and index + count or index)) or default
   end
   return clamped(start, step > 0 and low or high), clamped(stop, step > 0 and high or low)
end

---@param value any
---@param start? any
---@param stop? any
---@param step? any
---@return any
function operators.slice(value, start, stop, step)
   step = expect("a slice", step, "integer", 1)
   if not IS_SEQUENCE[kind_of(value)] then
      limits.fail("%s cannot be sliced", describe(value))
   elseif step == 0 then
      limits.fail("a slice's step cannot be 0")
   elseif value.text and step == 1 then
      local starts = strings.starts(value)
      local first, past = bounds(#starts - 1, start, stop, 1)
      return strings.sub(value, starts[first + 1], starts[past + 1] - 1)
   end
   local items, taken = value.text and operators.items(value) or value, {}
   local first, past = bounds(#items, start, stop, step)
   for i = first, past + (step > 0 and -1 or 1), step do
      taken[#taken + 1] = items[i + 1]
   end
   return value.text and strings.join(taken) or values.list(taken, value.is_tuple)
end

---@param separator grain.JinjaString
---@param items any
---@return grain.JinjaString
local function join(separator, items)
   items = operators.items(items or false)
   for _, item in ipairs(items) do
      expect("join", item, "string")
   end
   return strings.join(items, separator)
end

--- Only with plain "{}" fields.
---@param _ string
---@param pattern grain.JinjaString
---@param arguments table
---@return grain.JinjaString
local function format(_, pattern, arguments)
   local parts = {}
   for i, part in ipairs(strings.split(pattern, values.string("{}"))) do
      if part.text:find("[{}]") or (i > 1 and arguments[i - 1] == nil) then
         limits.fail("format supports only {}, with an argument for each")
      end
      parts[#parts + 1] = i > 1 and printing.text(arguments[i - 1]) or nil
      parts[#parts + 1] = part
   end
   return strings.join(parts)
end

local METHODS = {
   string = setmetatable(
      { join = builtin("iterable", join), format = format },
      { __index = strings.METHODS }
   ),
   dict = {
      items = builtin("", values.pairs),
      keys = builtin("", function(dict)
         return concatenate({ dict }, "list")
      end),
      values = builtin("", function(dict)
         local list = values.pairs(dict)
         for i, pair in ipairs(list) do
            list[i] = pair[2]
         end
         return list
      end),
      get = builtin("key default", function(dict, key, default)
         local found = dict.items[values.hash(key or false)]
         if found == nil then
            found = default
         end
         return found == nil and values.NONE or found
      end),
   },
   loop = {
      cycle = function(_, loop, arguments)
         return arguments[loop.items.index0 % math.max(#arguments, 1) + 1] or false
      end,
   },
}

---@param value any
---@param key any
---@return table?
local function method_of(value, key)
   local name = kind_of(key) == "string" and key.text
   local method = name and (METHODS[kind_of(value)] or {})[name]
   if not method then
      return nil
   end
   return {
      kind = "function",
      call = function(arguments)
         return method(name, value, arguments)
      end,
   }
end

---@param value any
---@param key any
---@return any
local function member_of(value, key)
   local kind = kind_of(value)
   local index = not values.is_float(key) and values.number(key)
   if kind == "undefined" then
      describe(value)
   elseif kind == "string" and index then
      local character = operators.slice(value, index, index ~= -1 and index + 1 or nil)
      return character.text ~= "" and character or nil
   elseif kind == "list" and index then
      return value[index + 1 + (index < 0 and #value or 0)]
   elseif type(value) == "table" and value.items then
      return value.items[values.hash(key)]
   end
end

--- `value[key]`, or `value.key`. The second prefers a method to an item, as Jinja does.
---@param value any
---@param key any
---@param is_attribute? boolean
---@return any
function operators.get(value, key, is_attribute)
   local member = member_of(value, key)
   local found = (is_attribute or member == nil) and method_of(value, key) or member
   if found == nil then
      return values.undefined(kind_of(key) == "string" and key.text or errors.describe(values.number(key)))
   end
   return found
end

return operators
