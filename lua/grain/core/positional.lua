-- Constructors whose first options may also be given in order, before the table: `StepLR(opt, 10, 0.5)`.

local check = require "grain.core.check"
local errors = require "grain.core.errors"

--- The arguments by name. A last table that is not a list holds options.
---@param who string
---@param names string[] the options that may be given in order
---@param before integer how many arguments precede these, for messages
---@param ... any
---@return table
return function(who, names, before, ...)
   local values, given = { ... }, {}
   local count = table.maxn(values)
   if check.is_plain(values[count]) and values[count][1] == nil then
      given, count = check.merge(values[count]), count - 1
   end
   for i = 1, count do
      local name = names[i]
      if values[i] ~= nil and not name then
         errors.raise("%s: argument %d is one too many; options go in a table", who, before + i)
      elseif values[i] ~= nil and given[name] ~= nil then
         errors.raise("%s: '%s' is given twice", who, name)
      elseif values[i] ~= nil then
         given[name] = values[i]
      end
   end
   return given
end
