-- A template's values, which behave as Python's do.
--
-- Booleans and numbers are Lua's own. Every other value is a table with a `kind`:
--
--    string      `text`, and `marks`, which has a "1" for each byte that came from data, and otherwise "0"
--    list        its items, from 1. It may be a tuple.
--    dict        `keys` in order, and `items` by their keys' hashes. A namespace and a loop are the same.
--    float       a float whose `number` is whole, and which therefore must not print as an int
--    function    `call`, which takes a list of arguments whose field `named` is a dict
--    none, undefined

local errors = require "grain.core.errors"
local limits = require "grain.text.jinja.limits"

local VALUE = limits.VALUE

local values = { NONE = { kind = "none" } }

---@class grain.JinjaString
---@field kind "string"
---@field text string
---@field marks string

---@param value any
---@return string
function values.kind(value)
   return type(value) == "table" and value.kind or type(value)
end

---@param text string
---@param marks? string
---@return grain.JinjaString
function values.string(text, marks)
   limits.spend(VALUE + #text)
   return { kind = "string", text = text, marks = marks or ("0"):rep(#text) }
end

--- A new text that was computed from a string, and is data if any of that is.
---@param text string
---@param source grain.JinjaString
---@return grain.JinjaString
function values.derived(text, source)
   limits.spend(#source.text)
   return values.string(text, source.marks:find("1", 1, true) and ("1"):rep(#text) or nil)
end

---@param items table
---@param is_tuple? boolean
---@return table
function values.list(items, is_tuple)
   limits.spend(VALUE + VALUE / 2 * #items)
   items.kind, items.is_tuple = "list", is_tuple or nil
   return items
end

---@param kind? string "namespace" or "loop"
---@return table
function values.dict(kind)
   limits.spend(3 * VALUE)
   return { kind = kind or "dict", keys = {}, items = {} }
end

---@param number number
---@return any
function values.float(number)
   return number % 1 == 0 and { kind = "float", number = number } or number
end

---@param name string what was looked for
---@return table
function values.undefined(name)
   return { kind = "undefined", name = name }
end

--- The number that a value counts as, if any.
---@param value any
---@return number?
function values.number(value)
   if type(value) == "table" then
      return value.number
   end
   return value == true and 1 or value == false and 0 or value
end

---@param value any
---@return boolean
function values.is_float(value)
   return values.kind(value) == "float" or (type(value) == "number" and value % 1 ~= 0)
end

--- A value as a message names it. An undefined one is an error of its own.
---@param value any
---@return string
function values.describe(value)
   local kind = values.kind(value)
   if kind == "undefined" then
      limits.fail("%s is undefined", errors.describe(value.name))
   end
   return kind == "none" and kind or "a " .. kind
end

--- What a key is stored under.
---@param key any
---@return any
function values.hash(key)
   local number = values.number(key)
   return number and (number == number and number or {}) or key.text or key
end

---@param dict table
---@param key any
---@param value any
function values.put(dict, key, value)
   if values.kind(key) == "list" or values.kind(key) == "dict" then
      limits.fail("%s as a key is not supported", values.describe(key))
   end
   local hash = values.hash(key)
   if dict.items[hash] == nil then
      limits.spend(VALUE)
      dict.keys[#dict.keys + 1] = key
   end
   dict.items[hash] = value
end

--- A dict's (key, value) tuples.
---@param dict table
---@return table
function values.pairs(dict)
   local list = {}
   for i, key in ipairs(dict.keys) do
      list[i] = values.list({ key, dict.items[values.hash(key)] }, true)
   end
   return values.list(list)
end

---@param value any
---@return boolean
function values.is_true(value)
   if type(value) ~= "table" or value.number then
      return values.number(value) ~= 0
   elseif value.kind == "list" or value.kind == "dict" then
      return #(value.keys or value) > 0
   end
   return value.text ~= "" and value.kind ~= "none" and value.kind ~= "undefined"
end

---@param a any
---@param b any
---@param depth? integer
---@return boolean
function values.equal(a, b, depth)
   local kind = values.kind(a)
   if values.number(a) or kind ~= values.kind(b) then
      return values.number(a) ~= nil and values.number(a) == values.number(b)
   elseif kind ~= "list" and kind ~= "dict" then
      return a == b or kind == "undefined" or (kind == "string" and a.text == b.text)
   elseif #(a.keys or a) ~= #(b.keys or b) or a.is_tuple ~= b.is_tuple then
      return false
   end
   for i, item in ipairs(a.keys or a) do
      local other = b[i]
      if kind == "dict" then
         item, other = a.items[values.hash(item)], b.items[values.hash(item)]
      end
      if other == nil or not values.equal(item, other, limits.deeper(depth)) then
         return false
      end
   end
   return true
end

--- Numbers and strings have an order.
---@param a any
---@param b any
---@return boolean
function values.less(a, b)
   if values.kind(a) == "string" and values.kind(b) == "string" then
      limits.spend(VALUE + math.min(#a.text, #b.text))
      return a.text < b.text
   elseif not (values.number(a) and values.number(b)) then
      limits.fail("%s cannot be compared with %s", values.describe(a), values.describe(b))
   end
   limits.spend(VALUE)
   return values.number(a) < values.number(b)
end

--- An argument that must be of one kind. "integer" is a kind here.
---@param what string
---@param value any
---@param kind string
---@param default? any for an argument that is left out or none
---@return any
function values.expect(what, value, kind, default)
   if (value == nil or value == values.NONE) and default ~= nil then
      return default
   elseif kind == "integer" and values.number(value) and not values.is_float(value) then
      return values.number(value)
   elseif value == nil or values.kind(value) ~= kind then
      local given = value == nil and "nothing" or values.describe(value)
      limits.fail("%s needs %s %s, not %s", what, kind == "integer" and "an" or "a", kind, given)
   end
   return value
end

--- A call's arguments, in the order of the parameters' names.
---@param what string
---@param parameters string[]
---@param arguments table
---@return any[]
function values.bind(what, parameters, arguments)
   limits.spend(VALUE * #parameters)
   if #arguments > #parameters then
      limits.fail("%s takes at most %d arguments here", what, #parameters)
   end
   local bound, positions, named = {}, {}, arguments.named
   for i, name in ipairs(parameters) do
      bound[i], positions[name] = arguments[i], i
   end
   for _, key in ipairs(named and named.keys or {}) do
      local position = positions[key.text] or limits.fail("%s has no argument '%s' here", what, key.text)
      bound[position] = named.items[key.text]
   end
   return bound
end

--- A filter, a test or a method: a function of a subject, and of arguments with these names.
---@param names string with spaces between
---@param fn fun(subject: any, ...: any): any
---@return fun(what: string, subject: any, arguments: table): any
function values.builtin(names, fn)
   local parameters = {}
   for name in names:gmatch("%S+") do
      parameters[#parameters + 1] = name
   end
   return function(what, subject, arguments)
      return fn(subject, unpack(values.bind(what, parameters, arguments), 1, #parameters))
   end
end

return values
