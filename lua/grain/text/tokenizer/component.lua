-- Reading one component of a tokenizer.json: a record with a `type`, and that type's options.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local utf8 = require "grain.text.utf8"

local MOST_PARTS = 64

local component = {}

component.LIST = check.rule("a list", check.is_list)
component.CHARACTER = check.rule("one character", function(value)
   return type(value) == "string" and value:match(utf8.CHARACTER) == value
end)
component.ID = check.rule("a token's id", function(value)
   return check.whole().test(value) and value < 2 ^ 31
end)

--- One type of component.
---@class grain.ComponentType
---@field options? table<string, grain.Rule>
---@field build? fun(options: table, who: string, context: any): any
---@field parts? string for a Sequence, the option that lists its components

--- A type that has no options, and builds this list.
---@param ... table
---@return grain.ComponentType
function component.always(...)
   local steps = { ... }
   return {
      build = function()
         return steps
      end,
   }
end

--- The type and the checked options. An unknown one of either is an error that names it.
---@param who string
---@param record any
---@param types table<string, grain.ComponentType>
---@return grain.ComponentType kind, table options, string who
function component.read(who, record, types)
   if not (check.is_plain(record) and type(record.type) == "string") then
      errors.raise("%s: it must be a record with a type, not %s", who, errors.describe(record))
   end
   local kind, given = types[record.type], check.merge(record)
   if not kind then
      local known = table.concat(check.names(types), ", ")
      errors.raise("%s: the type %s is not supported (only %s)", who, errors.describe(record.type), known)
   end
   who, given.type = who .. " " .. record.type, nil
   local rules = kind.parts and { [kind.parts] = check.required(component.LIST()) } or kind.options or {}
   return kind, check.options(who, given, rules), who
end

--- What `build` makes of a component, or of each one in a Sequence.
---@param who string
---@param record any nil for none
---@param types table<string, grain.ComponentType>
---@param context? any passed on to `build`
---@return any[]
function component.build_all(who, record, types, context)
   local waiting, built, seen = { record }, {}, 1
   while waiting[1] ~= nil do
      local kind, options, title = component.read(who, table.remove(waiting), types)
      local parts = kind.parts and options[kind.parts] or {}
      seen = seen + #parts
      if seen > MOST_PARTS then
         errors.raise("%s: it has more than %d parts", who, MOST_PARTS)
      end
      for i = #parts, 1, -1 do
         waiting[#waiting + 1] = parts[i]
      end
      built[#built + 1] = kind.build and kind.build(options, title, context)
   end
   return built
end

return component
