-- `pairs` over grain.core.next, which all of grain uses in its place.

local next = require "grain.core.next"

---@generic K, V
---@param holder table<K, V>
---@return fun(holder: table<K, V>, key?: K): K, V
---@return table<K, V>
return function(holder)
   return next, holder
end
