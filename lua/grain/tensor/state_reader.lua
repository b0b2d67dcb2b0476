-- Reading an object's saved state, which cannot be trusted. Each method raises unless its field is valid.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local tables = require "grain.tensor.tables"

---@class grain.StateReader
---@field content table
---@field prefix string the way to it, for messages: "groups.1."
local StateReader = {}
StateReader.__index = StateReader

---@param content any
---@param what string such as "an optimizer"
---@param mark string a field that only such a state has
---@return grain.StateReader
function StateReader.open(content, what, mark)
   if not check.is_plain(content) or content[mark] == nil then
      errors.raise("this is not the state of %s", what)
   end
   return setmetatable({ content = content, prefix = "" }, StateReader)
end

---@param key string|integer
---@return boolean
function StateReader:has(key)
   return self.content[key] ~= nil
end

---@param key string|integer
---@param rule grain.Rule
---@return any
function StateReader:value(key, rule)
   local value = self.content[key]
   if value == nil then
      errors.raise("it lacks %s%s", self.prefix, key)
   elseif not rule.test(value) then
      errors.raise("%s%s must be %s", self.prefix, key, rule.what)
   end
   return value
end

--- Any number: it may be infinite or NaN.
---@param key string|integer
---@return number
function StateReader:number(key)
   return (self:value(key, check.any_number()))
end

---@param key string|integer
---@return grain.StateReader
function StateReader:part(key)
   return setmetatable(
      { content = self:value(key, check.table()), prefix = self.prefix .. key .. "." },
      StateReader
   )
end

--- A part that holds options. One that a later release added is missing from a file, and has its default.
---@param key string
---@param rules table<string, grain.Rule>
---@return grain.StateReader
function StateReader:options(key, rules)
   local part = self:part(key)
   local defaults = {}
   for name, rule in entries(rules) do
      defaults[name] = rule.default
   end
   part.content = check.merge(defaults, part.content)
   return part
end

--- The parts in a list.
---@param key string
---@param count? integer how many there must be
---@return grain.StateReader[]
function StateReader:parts(key, count)
   local list, parts = self:part(key), {}
   if count and #list.content ~= count then
      errors.raise("the number of %s%s is %d there but %d here", self.prefix, key, #list.content, count)
   end
   for i = 1, #list.content do
      parts[i] = list:part(i)
   end
   return parts
end

--- A list of numbers, one for an optimizer and one for each of its groups. The result counts from 0.
---@param key string
---@param groups integer
---@return table<integer, number>
function StateReader:slots(key, groups)
   local list, slots = self:part(key), {}
   for slot = 0, groups do
      slots[slot] = list:value(slot + 1, check.nonnegative())
   end
   return slots
end

--- A tensor of a known shape, converted and kept.
---@param key string|integer
---@param like { shape: integer[], dtype: string, device: string }
---@return grain.Tensor
function StateReader:tensor(key, like)
   local x = self:value(key, check.tensor())
   local found, wanted = tables.shape_text(x.shape), tables.shape_text(like.shape)
   if found ~= wanted then
      errors.raise("%s%s has shape %s there but %s here", self.prefix, key, found, wanted)
   end
   return (x:to(like.dtype, like.device):keep())
end

--- An option as it would be written, and the same in every process.
---@param value any
---@return string
function StateReader.text_of(value)
   if check.is_callable(value) then
      return "a function"
   elseif not check.is_plain(value) then
      return tostring(value)
   end
   local items = {}
   for i, item in ipairs(value) do
      items[i] = tostring(item)
   end
   return "{ " .. table.concat(items, ", ") .. " }"
end

--- The options that differ from their defaults. Only these are stored in a record that must equal the one
--- made by a later release, which may have more options.
---@param options table<string, any>
---@param rules table<string, grain.Rule>
---@return table<string, any>
function StateReader.non_defaults(options, rules)
   local non_defaults = {}
   for name, value in entries(options) do
      if StateReader.text_of(value) ~= StateReader.text_of(rules[name].default) then
         non_defaults[name] = value
      end
   end
   return non_defaults
end

--- Raises unless each of these settings was the same when the state was saved.
---@param settings table<string, any>
function StateReader:expect(settings)
   for _, name in ipairs(check.names(settings)) do
      local found, wanted = StateReader.text_of(self.content[name]), StateReader.text_of(settings[name])
      if found ~= wanted then
         errors.raise("%s was %s, and is now %s", name, found, wanted)
      end
   end
end

return StateReader
