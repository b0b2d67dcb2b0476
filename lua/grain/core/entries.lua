-- `entries(t)`, which all of grain uses in place of `pairs(t)`. next.lua says why.

local next = require "grain.core.next"

---@generic K, V
---@param holder table<K, V>
---@return fun(holder: table<K, V>, key?: K): K, V
---@return table<K, V>
return function(holder)
   return next, holder
end
