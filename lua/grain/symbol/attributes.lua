-- The rules for a node's name and attributes, all of which must survive JSON.

local check = require "grain.core.check"
local entries = require "grain.core.entries"

local attributes = {}

---@param value any
---@return boolean
local function is_text(value)
   return type(value) == "string" and not value:find("%z")
end

attributes.NAME = check.rule("a string, not empty and without zero bytes", function(value)
   return is_text(value) and value ~= ""
end)()

attributes.KEY = check.rule('a string that does not start with "$"', function(value)
   return is_text(value) and value:sub(1, 1) ~= "$"
end)()

attributes.VALUE = check.rule("a string, a number or a boolean", function(value)
   return is_text(value) or type(value) == "number" or type(value) == "boolean"
end)()

attributes.TABLE = check.rule("a table of strings, numbers or booleans by name", function(attrs)
   for key, value in entries(check.is_plain(attrs) and attrs or { false }) do
      if not (attributes.KEY.test(key) and attributes.VALUE.test(value)) then
         return false
      end
   end
   return true
end)()

return attributes
