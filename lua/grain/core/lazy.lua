-- Fields that load their module at first use, so that a script pays only for what it uses.

local entries = require "grain.core.entries"
local lazy_require = require "grain.core.lazy_require"

---@class grain.Lazy
---@field name? string the namespace's, if reading a misspelt field should raise
---@field submodules table<string, string> the module that each field is
---@field members table<string, string[]> the fields that each module holds

--- Gives `namespace` its lazy fields, in place of any that it has under those names.
---@generic T: table
---@param namespace T
---@param fields grain.Lazy
---@return T
return function(namespace, fields)
   local holders = {}
   for module, names in entries(fields.members) do
      for _, name in ipairs(names) do
         holders[name] = module
         rawset(namespace, name, nil)
      end
   end
   return setmetatable(namespace, {
      __index = function(_, name)
         if fields.submodules[name] then
            rawset(namespace, name, (lazy_require(fields.submodules[name])))
         elseif holders[name] then
            rawset(namespace, name, lazy_require(holders[name])[name])
         elseif fields.name then
            lazy_require("grain.core.slips").check_field(fields.name, namespace, name)
         end
         return rawget(namespace, name)
      end,
      lazy = fields,
   })
end
