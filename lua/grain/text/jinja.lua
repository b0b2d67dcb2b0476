-- The part of Jinja that published chat templates use, with transformers' settings.
--
-- A template is untrusted. It is parsed into a tree and interpreted, so it runs no Lua, and it sees only
-- copies of plain data. Its work is limited in proportion to that data.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local interpreter = require "grain.text.jinja.interpreter"
local limits = require "grain.text.jinja.limits"
local statements = require "grain.text.jinja.statements"
local values = require "grain.text.jinja.values"

local LONGEST_TEMPLATE, DEEPEST_DATA, MOST_VALUES = 2 ^ 20, 64, 2 ^ 21
local VISITS_PER_VALUE, COPIES_PER_BYTE = 256, 64

--- Lua's tables have no order. These keys come first, as they usually do in messages and in tools' schemas.
local USUAL_KEYS = {}
local ORDER =
   "role content type function name description arguments parameters properties items enum required"
for rank, key in ORDER:gmatch("()(%a+)") do
   USUAL_KEYS[key] = rank
end

--- Under these keys an empty table is a dict, and elsewhere a list.
local DICT_KEYS = { arguments = true, parameters = true, properties = true }

local jinja = {}

---@param who string
---@param source string
---@return table template
function jinja.parse(who, source)
   limits.start(who, 0)
   if #source > LONGEST_TEMPLATE then
      errors.raise("%s: the template is longer than 1 MB", who)
   end
   return statements.parse(source)
end

---@param who string
---@param record table
---@return string[]
local function ordered_keys(who, record)
   local keys = {}
   for key in entries(record) do
      keys[#keys + 1] = type(key) == "string" and key
         or errors.raise("%s: a table must be a list or have only strings for keys", who)
   end
   table.sort(keys, function(a, b)
      local first, second = USUAL_KEYS[a] or math.huge, USUAL_KEYS[b] or math.huge
      return first < second or (first == second and a < b)
   end)
   return keys
end

---@param job { who: string, is_data?: boolean, keys: table, count: integer }
---@param value any
---@param key any that it lies under
---@param depth integer
---@return any
local function import(job, value, key, depth)
   job.count = job.count + 1
   if depth > DEEPEST_DATA or job.count > MOST_VALUES then
      errors.raise("%s: the tables nest too deeply, contain themselves, or hold too many values", job.who)
   elseif value == nil then
      return values.NONE
   elseif type(value) == "string" then
      return values.string(value, job.is_data and ("1"):rep(#value) or nil)
   elseif type(value) == "number" or type(value) == "boolean" then
      return value
   elseif not check.is_plain(value) then
      errors.raise("%s: a template takes only plain data, not %s", job.who, errors.describe(value))
   end
   local keys = job.keys[value] ---@type any
   if not keys and check.is_list(value) and (value[1] ~= nil or not DICT_KEYS[key]) then
      keys = #value
   end
   if type(keys) == "number" then
      local list = values.list({})
      for i = 1, keys do
         list[i] = import(job, value[i], i, depth + 1)
      end
      return list
   end
   local dict = values.dict()
   for _, name in ipairs(keys or ordered_keys(job.who, value)) do
      values.put(dict, import(job, name, nil, depth), import(job, value[name], name, depth + 1))
   end
   return dict
end

--- Copies Lua data into a template's values. `is_data` marks the bytes of its strings, and `keys` is what
--- `json.parse` noted of it.
---@param who string
---@param value any
---@param options { is_data?: boolean, keys?: table }
---@return any
function jinja.import(who, value, options)
   limits.start(who, math.huge)
   return import(
      { who = who, is_data = options.is_data, keys = options.keys or {}, count = 0 },
      value,
      nil,
      0
   )
end

--- How much work a template may spend on a value. A loop within a loop visits each value many times.
---@param value any
---@return number
local function allowance(value)
   local total = VISITS_PER_VALUE * limits.VALUE
   if type(value) == "table" then
      total = total + COPIES_PER_BYTE * #(value.text or "")
      for _, item in entries(value.items or {}) do
         total = total + allowance(item)
      end
      for _, item in ipairs(value) do
         total = total + allowance(item)
      end
   end
   return total
end

---@param who string
---@param template table
---@param variables table<string, any> imported values
---@return grain.Rendered
function jinja.render(who, template, variables)
   limits.start(who, allowance({ items = variables }))
   return interpreter.render(template, variables)
end

return jinja
