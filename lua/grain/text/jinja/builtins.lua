-- The filters, tests and functions that a template can name.

local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local limits = require "grain.text.jinja.limits"
local operators = require "grain.text.jinja.operators"
local printing = require "grain.text.jinja.printing"
local strings = require "grain.text.jinja.strings"
local values = require "grain.text.jinja.values"

local builtin, expect, items_of, kind_of = values.builtin, values.expect, operators.items, values.kind

local FILTERS, TESTS, FUNCTIONS = {}, {}, {}

local builtins = { FUNCTIONS = FUNCTIONS }

--- An unknown name is an error only when it is reached, so the rest of its template stays usable.
---@param what "filter"|"test"
---@param name string
---@param subject any
---@param arguments table
---@return any
function builtins.apply(what, name, subject, arguments)
   local fn = (what == "filter" and FILTERS or TESTS)[name]
      or limits.fail("the %s %s is not supported", what, errors.describe(name))
   return fn(name, subject, arguments)
end

-- Tests ----------------------------------------------------------------------------------------

for _, row in ipairs({
   { "undefined", undefined = true },
   { "none", none = true },
   { "string", string = true },
   { "mapping", dict = true },
   { "boolean", boolean = true },
   { "number", number = true, float = true, boolean = true },
   { "callable", ["function"] = true, undefined = true },
   { "iterable", string = true, list = true, dict = true, undefined = true },
   { "sequence", string = true, list = true, dict = true, undefined = true },
}) do
   TESTS[row[1]] = builtin("", function(value)
      return row[kind_of(value)] == true
   end)
end

for _, row in ipairs({
   { "==", "eq", "equalto" },
   { "!=", "ne" },
   { "<", "lt", "lessthan" },
   { ">", "gt", "greaterthan" },
   { "<=", "le" },
   { ">=", "ge" },
   { "in" },
}) do
   for _, name in ipairs(row) do
      TESTS[name] = builtin("other", function(value, other)
         return operators.COMPARISONS[row[1]](value, other or false)
      end)
   end
end

---@param value any
---@param divisor any
---@return number?
local function remainder(value, divisor)
   return values.number(operators.arithmetic("%", value, divisor or false))
end

-- stylua: ignore start
TESTS.defined = builtin("", function(value) return kind_of(value) ~= "undefined" end)
TESTS["true"] = builtin("", function(value) return value == true end)
TESTS["false"] = builtin("", function(value) return value == false end)
TESTS.sameas = builtin("other", function(value, other) return value == other end)
TESTS.float = builtin("", values.is_float)
TESTS.integer = builtin("", function(value) return type(value) == "number" and value % 1 == 0 end)
TESTS.odd = builtin("", function(value) return remainder(value, 2) == 1 end)
TESTS.even = builtin("", function(value) return remainder(value, 2) == 0 end)
TESTS.divisibleby = builtin("num", function(value, divisor) return remainder(value, divisor) == 0 end)
-- stylua: ignore end

-- Filters of text and numbers ------------------------------------------------------------------

for name, method in entries({
   trim = strings.METHODS.strip,
   lower = strings.METHODS.lower,
   upper = strings.METHODS.upper,
   capitalize = strings.METHODS.capitalize,
   replace = strings.METHODS.replace,
   title = strings.title,
}) do
   FILTERS[name] = function(what, value, arguments)
      return method(what, printing.text(value), arguments)
   end
end

FILTERS.string, FILTERS.tojson = builtin("", printing.text), printing.tojson
FILTERS.safe = FILTERS.string

FILTERS.indent = builtin("width first blank", function(value, width, first, blank)
   local newline, indent = values.string("\n"), values.string(printing.indentation("indent", width or 4))
   local lines = strings.split(expect("indent", value, "string"), newline)
   for i, line in ipairs(lines) do
      if values.is_true(i == 1 and (first or false) or i > 1 and (line.text ~= "" or blank or false)) then
         lines[i] = strings.join({ indent, line })
      end
   end
   return strings.join(lines, newline)
end)

---@param value any
---@return number?
local function number_of(value)
   if kind_of(value) == "string" then
      limits.spend(#value.text)
      return not value.text:find("[^-+.%deE%s]") and tonumber(value.text) or nil
   end
   return values.describe(value) and values.number(value)
end

FILTERS.int = builtin("default", function(value, default)
   local number = number_of(value)
   return number and math.modf(number) or default or 0
end)

FILTERS.float = builtin("default", function(value, default)
   local number = number_of(value)
   return number and values.float(number) or default or values.float(0)
end)

FILTERS.abs = builtin("", function(value)
   return values.less(value, 0) and operators.arithmetic("-", 0, value) or value
end)

FILTERS.default = builtin("default_value boolean", function(value, default, if_false)
   if kind_of(value) ~= "undefined" and (values.is_true(value) or not values.is_true(if_false or false)) then
      return value
   end
   return default == nil and strings.EMPTY or default
end)
FILTERS.d = FILTERS.default

-- Filters of lists -----------------------------------------------------------------------------

--- An item's attribute, which may be a path such as "function.name". Without a path, the item itself.
---@param item any
---@param path any
---@return any
local function attribute_of(item, path)
   if path == nil or path == values.NONE then
      return item
   end
   for _, key in ipairs(strings.split(printing.text(path), values.string("."))) do
      item = operators.get(item, key.text:find("^%d+$") and tonumber(key.text) or key)
   end
   return item
end

--- A new list of what `change` gives for each item, unless that is nil.
---@param value any
---@param change fun(item: any, position: integer): any
---@return table
local function collect(value, change)
   local list = values.list({})
   for i, item in ipairs(items_of(value)) do
      limits.spend(limits.VALUE)
      list[#list + 1] = change(item, i)
   end
   return list
end

FILTERS.length = builtin("", function(value)
   return kind_of(value) == "string" and strings.length(value)
      or kind_of(value) == "list" and #value
      or #items_of(value)
end)
FILTERS.count = FILTERS.length

FILTERS.list = builtin("", function(value)
   return collect(value, function(item)
      return item
   end)
end)

for name, index in entries({ first = 0, last = -1 }) do
   FILTERS[name] = builtin("", function(value)
      return operators.get(kind_of(value) == "list" and value or FILTERS.list(name, value, {}), index)
   end)
end

FILTERS.reverse = builtin("", function(value)
   return operators.slice(
      kind_of(value) == "string" and value or FILTERS.list("reverse", value, {}),
      nil,
      nil,
      -1
   )
end)

FILTERS.items = builtin("", function(value)
   return kind_of(value) == "undefined" and values.list({}) or values.pairs(expect("items", value, "dict"))
end)

FILTERS.join = builtin("d attribute", function(value, separator, path)
   local texts = collect(value, function(item)
      return printing.text(attribute_of(item, path))
   end)
   return strings.join(texts, separator ~= nil and printing.text(separator) or nil)
end)

--- The arguments from the one at `first` on.
---@param arguments table
---@param first integer
---@return table
local function arguments_from(arguments, first)
   local rest = { named = arguments.named }
   for i = first, #arguments do
      rest[#rest + 1] = arguments[i]
   end
   return rest
end

function FILTERS.map(what, value, arguments)
   local filter, rest = arguments[1], arguments_from(arguments, 2)
   local bound = not filter and values.bind(what, { "attribute", "default" }, arguments) or {}
   return collect(values.is_true(value) and value or values.list({}), function(item)
      if filter then
         return builtins.apply("filter", expect(what, filter, "string").text, item, rest)
      end
      item = attribute_of(item, bound[1])
      if kind_of(item) == "undefined" and bound[2] ~= nil then
         return bound[2]
      end
      return item
   end)
end

for _, name in ipairs({ "select", "reject", "selectattr", "rejectattr" }) do
   local paths, keeps = name:find("attr") and 1 or 0, name:find("select") ~= nil
   FILTERS[name] = function(what, value, arguments)
      local test, rest = arguments[paths + 1], arguments_from(arguments, paths + 2)
      return collect(values.is_true(value) and value or values.list({}), function(item)
         local result = attribute_of(item, arguments[paths])
         if test then
            result = builtins.apply("test", expect(what, test, "string").text, result, rest)
         end
         if values.is_true(result) == keeps then
            return item
         end
      end)
   end
end

--- What an item is sorted, or told from others, by.
---@param item any
---@param path any
---@param case_sensitive any
---@return any
local function key_of(item, path, case_sensitive)
   local key = attribute_of(item, path)
   local ignores_case = kind_of(key) == "string" and not values.is_true(case_sensitive or false)
   return ignores_case and FILTERS.lower("lower", key, {}) or key
end

--- A stable sort.
---@return table
local function sorted(value, reverse, case_sensitive, path)
   local rows = collect(value, function(item, i)
      return { item = item, key = key_of(item, path, case_sensitive), position = i }
   end)
   reverse = values.is_true(reverse or false)
   table.sort(rows, function(a, b)
      local is_less, is_more = values.less(a.key, b.key), values.less(b.key, a.key)
      return is_less == is_more and a.position < b.position or (is_less ~= is_more and is_more == reverse)
   end)
   return collect(rows, function(row)
      return row.item
   end)
end

FILTERS.sort = builtin("reverse case_sensitive attribute", sorted)

FILTERS.dictsort = builtin("case_sensitive by reverse", function(value, case_sensitive, by, reverse)
   local by_value = by and expect("dictsort", by, "string").text == "value"
   return sorted(
      values.pairs(expect("dictsort", value, "dict")),
      reverse,
      case_sensitive,
      by_value and 1 or 0
   )
end)

for _, name in ipairs({ "min", "max" }) do
   FILTERS[name] = builtin("case_sensitive attribute", function(value, case_sensitive, path)
      return operators.get(sorted(value, name == "max", case_sensitive, path), 0)
   end)
end

FILTERS.unique = builtin("case_sensitive attribute", function(value, case_sensitive, path)
   local seen = values.dict()
   return collect(value, function(item)
      local count = #seen.keys
      values.put(seen, key_of(item, path, case_sensitive), true)
      if #seen.keys > count then
         return item
      end
   end)
end)

-- Functions ------------------------------------------------------------------------------------

---@param name string
---@param parameters string
---@param fn function
local function define(name, parameters, fn)
   local call = builtin(parameters, function(_, ...)
      return fn(...)
   end)
   FUNCTIONS[name] = {
      kind = "function",
      call = function(arguments)
         return call(name, nil, arguments)
      end,
   }
end

define("raise_exception", "message", function(message)
   limits.fail("%s", printing.text(message or false).text:sub(1, 1000))
end)

define("strftime_now", "format", function(format)
   limits.spend(64 * #expect("strftime_now", format, "string").text)
   if format.text:find("%%[-+_0^#]*%d") then
      limits.fail("a width in strftime_now is not supported")
   end
   return values.derived(tostring(os.date(" " .. format.text)):sub(2), format) -- the space keeps "*t" plain
end)

define("range", "start stop step", function(start, stop, step)
   local list = values.list({})
   start, stop = expect("range", stop and start or 0, "integer"), expect("range", stop or start, "integer")
   step = expect("range", step, "integer", 1)
   if step == 0 or (stop - start) / step > 100000 then
      limits.fail("a range may have at most 100000 numbers")
   end
   for i = 1, math.ceil((stop - start) / step) do
      limits.spend(8)
      list[i] = start + (i - 1) * step
   end
   return list
end)

for _, kind in ipairs({ "dict", "namespace" }) do
   local function call(arguments)
      local dict = values.dict(kind)
      for _, source in ipairs({ expect(kind, arguments[1], "dict", values.dict()), arguments.named }) do
         for _, pair in ipairs(values.pairs(source)) do
            values.put(dict, pair[1], pair[2])
         end
      end
      return dict
   end
   FUNCTIONS[kind] = { kind = "function", call = call }
end

return builtins
