-- Validating the arguments and option tables of public functions.

local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"

local check = {}

---@class grain.Rule
---@field what string completes "must be ..."
---@field test fun(value: any): any
---@field explain? fun(value: any): string? better words than `what`, for some values that fail
---@field default any
---@field required? boolean
---@field is_filled? boolean the value is the caller's table to change, and so is never copied

--- Defines a kind of rule. Call the result, with a default or with none, to get the rule itself.
---@param what string
---@param test fun(value: any): any
---@return fun(default?: any): grain.Rule
function check.rule(what, test)
   return function(default)
      return { what = what, test = test, default = default }
   end
end

---@param rule grain.Rule
---@return grain.Rule
function check.required(rule)
   rule.required = true
   return rule
end

---@param low number
---@param high number
---@param whole? boolean
---@return fun(value: any): boolean
local function between(low, high, whole)
   return function(value)
      return type(value) == "number" and value >= low and value <= high and not (whole and value % 1 ~= 0)
   end
end

---@param ... string
---@return fun(value: any): boolean
local function of_type(...)
   local first, second = ...
   return function(value)
      return type(value) == first or type(value) == second
   end
end

--- Whether `value` is a table with no metatable: a list or a record, rather than an object.
---@param value any
---@return boolean
function check.is_plain(value)
   return type(value) == "table" and getmetatable(value) == nil
end

---@param value any
---@return boolean
function check.is_callable(value)
   local meta = getmetatable(value)
   return type(value) == "function"
      or (type(value) == "table" and type(meta) == "table" and meta.__call ~= nil)
end

---@param value any
---@param test fun(item: any): any
---@return boolean
function check.is_list_of(value, test)
   if not check.is_plain(value) then
      return false
   end
   local count = 0
   for _ in entries(value) do
      count = count + 1
      if value[count] == nil or not test(value[count]) then
         return false
      end
   end
   return true
end

--- Whether `value` is a plain table whose keys count from 1, without a gap.
---@param value any
---@return boolean
function check.is_list(value)
   return check.is_list_of(value, type)
end

--- Makes a kind of rule, as `check.rule` does, for a list whose items pass `test`.
---@param what string
---@param test fun(item: any): any
---@param fewest? integer the least number of items, 0 by default
---@param allows_single? boolean whether one item may stand in place of the list
---@return fun(default?: any): grain.Rule
function check.list(what, test, fewest, allows_single)
   return check.rule(what, function(value)
      return allows_single and test(value) or (check.is_list_of(value, test) and #value >= (fewest or 0))
   end)
end

--- Makes a kind of rule for a whole number in a range.
---@param low integer
---@param high integer
---@return fun(default?: any): grain.Rule
function check.range(low, high)
   return check.rule(("a whole number from %d to %d"):format(low, high), between(low, high, true))
end

local LARGEST, EXACT = 1.7976931348623157e308, 2 ^ 53
local MOST_AXES, MOST_LAYERS = 12, 10000

--- The most values that one call can pass, given the size of Lua's stack.
check.MOST_RESULTS = 7000

---@param least number
---@return fun(value: any): boolean
local function sizes_from(least)
   local test = between(least, EXACT, true)
   return function(value)
      return test(value) or (check.is_list_of(value, test) and #value > 0 and #value <= MOST_AXES)
   end
end

check.any = check.rule("a value", function(value)
   return value ~= nil
end)
check.boolean = check.rule("true or false", of_type("boolean"))
check.string = check.rule("a string", of_type("string"))
check.strings = check.list("a list of strings", of_type("string"))
check.table = check.rule("a table", check.is_plain)
check.callable = check.rule("a function", check.is_callable)
check.tensor = check.rule("a tensor", handles.is_tensor)
check.any_number = check.rule("a number", of_type("number"))
check.number = check.rule("a finite number", between(-LARGEST, LARGEST))
check.nonnegative = check.rule("a number of at least 0", between(0, LARGEST))
check.positive = check.rule("a number above 0", between(2 ^ -1074, LARGEST))
check.fraction = check.rule("a number from 0 to 1", between(0, 1))
check.integer = check.rule("a whole number", between(-EXACT, EXACT, true))
check.whole = check.rule("a whole number of at least 0", between(0, EXACT, true))
check.count = check.rule("a whole number of at least 1", between(1, EXACT, true))
-- Layers are made one at a time, so too many would use up the memory without any allocation failing.
check.layers = check.range(1, MOST_LAYERS)
check.sizes = check.rule("a whole number of at least 1, or a list of them", sizes_from(1))
check.margins = check.rule("a whole number of at least 0, or a list of them", sizes_from(0))
check.path = check.rule("a path", function(value)
   return type(value) == "string" and value ~= "" and not value:find("%z")
end)

--- The rule for an object that is a key of `states`, the table of a class's instances.
---@param what string
---@param states table
---@return grain.Rule
function check.instance(what, states)
   return check.rule(what, function(value)
      return states[value]
   end)()
end

--- The set of a list's items.
---@param list any[]
---@return table<any, true>
function check.set_of(list)
   local set = {}
   for _, item in ipairs(list) do
      set[item] = true
   end
   return set
end

--- The rule for a string among `words`.
---@param words string[]
---@param default? string
---@return grain.Rule
function check.one_of(words, default)
   local allowed = check.set_of(words)
   return check.rule('one of "' .. table.concat(words, '", "') .. '"', function(value)
      return allowed[value]
   end)(default)
end

---@param who string the function or class, for the message
---@param name string
---@param value any
---@param rule grain.Rule
---@return any value or the rule's default
function check.argument(who, name, value, rule)
   if value == nil and rule.default ~= nil then
      return rule.default
   elseif value == nil or not rule.test(value) then
      local what = value ~= nil and rule.explain and rule.explain(value) or rule.what
      local hint = name == "self" and (" (call a method with a colon, as in x:%s())"):format(who) or ""
      errors.raise("%s: '%s' must be %s, not %s%s", who, name, what, errors.describe(value), hint)
   end
   return value
end

--- Raises unless `position` is that of one of `count` samples, and otherwise returns it.
---@param who string
---@param position any
---@param count integer
---@return integer
function check.position(who, position, count)
   if type(position) ~= "number" or not (position >= 1 and position <= count) or position % 1 ~= 0 then
      errors.raise("%s: %s is not a position from 1 to %d", who, errors.describe(position), count)
   end
   return position
end

--- Unpacks the first `count` values of a list, or raises if a call cannot pass so many.
---@param who string
---@param list table
---@param count integer
---@return any ...
function check.results(who, list, count)
   if count > check.MOST_RESULTS then
      errors.raise(
         "%s: %d values are more than the %d that one call can pass",
         who,
         count,
         check.MOST_RESULTS
      )
   end
   return unpack(list, 1, count)
end

--- The keys of a table that are strings, sorted.
---@param record table
---@return string[]
function check.names(record)
   local names = {}
   for name in entries(record) do
      names[#names + 1] = type(name) == "string" and name or nil
   end
   table.sort(names)
   return names
end

local LONGEST_LISTED = 200

--- What to add to a message about a wrong name: the nearest name if one is close, or else all, if they are
--- few.
---@param wrong string
---@param names string[]
---@return string
function check.suggestion(wrong, names)
   local nearest, all = native.nearest(wrong, names), table.concat(names, ", ")
   return nearest and (" (did you mean '%s'?)"):format(nearest)
      or not names[1] and " (there are none)"
      or #all < LONGEST_LISTED and (" (the choices are: %s)"):format(all)
      or ""
end

--- PyTorch's names for some options.
local RENAMED = {
   dim = "axis",
   in_dims = "in_axes",
   out_dims = "out_axes",
   start_dim = "first_axis",
   num_layers = "layers",
   nonlinearity = "activation",
   attn_mask = "mask",
}

--- Raises for a name that is not a key of `known`, with a suggestion.
---@param who string
---@param kind string such as "option"
---@param name any
---@param known table
function check.unknown(who, kind, name, known)
   local hint = check.suggestion(RENAMED[name] or tostring(name), check.names(known))
   errors.raise("%s: unknown %s '%s'%s", who, kind, tostring(name), hint)
end

--- A new table of the options, checked, with the defaults filled in. A list of numbers is copied, so that
--- it stays as it was checked.
---@param who string
---@param given table?
---@param rules table<string, grain.Rule>
---@return table
function check.options(who, given, rules)
   if given ~= nil and not check.is_plain(given) then
      errors.raise("%s: options go in a table, but got %s", who, errors.describe(given))
   end
   given = given or {}
   for name in entries(given) do
      if not rules[name] then
         check.unknown(who, "option", name, rules)
      end
   end
   local options = {}
   for name, rule in entries(rules) do
      if given[name] ~= nil or rule.default ~= nil or rule.required then
         local value = check.argument(who, name, given[name], rule)
         local is_copied = not rule.is_filled and check.is_plain(value) and type(value[1]) == "number"
         options[name] = is_copied and check.merge(value) or value
      end
   end
   return options
end

local SOURCE = check.rule("a path, or { bytes = a file's content }", function(value)
   return check.path().test(value) or check.is_plain(value) and type(value.bytes) == "string"
end)()

--- Checks where a model is to be loaded from.
---@param who string
---@param path any
---@return string|{ bytes: string }
function check.source(who, path)
   check.argument(who, "path", path, SOURCE)
   return type(path) == "table" and check.options(who, path, { bytes = check.string() }) or path
end

--- A new table with the entries of all the given ones, the later winning.
---@param ... table
---@return table
function check.merge(...)
   local merged = {}
   for _, part in ipairs({ ... }) do
      for name, value in entries(part) do
         merged[name] = value
      end
   end
   return merged
end

return check
