-- The fields of a module, checked, since a file may hold anything in them.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"

local fields = {}

--- A field that passes a rule, or the rule's default for one that is absent.
---@param module table
---@param name string
---@param rule grain.Rule
---@return any
function fields.get(module, name, rule)
   return (check.argument("module", name, module[name], rule))
end

--- The same, or nil for one that is absent.
---@param module table
---@param name string
---@param rule grain.Rule
---@return any
function fields.optional(module, name, rule)
   return module[name] and fields.get(module, name, rule) or nil
end

--- A tensor whose sizes a layer may take memory for, since the file stores each of its elements.
---@param module table
---@param name string
---@return grain.Tensor
function fields.tensor(module, name)
   local x = module[name]
   if not handles.is_tensor(x) or x:numel() == 0 then
      errors.raise("it has no %s", name)
   elseif native.overlaps_itself(x) then
      errors.raise("the elements of its %s share memory", name)
   end
   return x
end

return fields
