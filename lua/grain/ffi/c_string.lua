-- Checking a string that C takes without its length, and would silently cut at the first NUL.

local errors = require "grain.core.errors"

--- Returns the string, or raises if it holds a NUL.
---@generic T: string?
---@param what string begins the message, as in "load: the name"
---@param text T
---@return T
return function(what, text)
   if type(text) == "string" and text:find("\0", 1, true) then
      errors.raise("%s %s must not hold a NUL (a zero byte)", what, errors.describe(text))
   end
   return text
end
