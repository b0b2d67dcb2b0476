-- `require` for the modules that grain loads at first use, which can be retried after a failure.
--
-- Once a module has failed to load, as it may for lack of memory or on Ctrl-C, Lua refuses it for the rest of
-- the process. This clears that mark from the module and from those that it was loading.

local entries = require "grain.core.entries"

---@param name string
---@return any
return function(name)
   local module = package.loaded[name]
   if type(module) == "table" or type(module) == "function" then
      return module
   end
   local ok, result = pcall(require, name)
   if ok then
      return result
   end
   -- Each module of grain's is a table or a function. Anything else is Lua's mark of a failure.
   for other, value in entries(package.loaded) do
      if tostring(other):find("^grain%.") and type(value) ~= "table" and type(value) ~= "function" then
         package.loaded[other] = nil
      end
   end
   error(result, 0)
end
