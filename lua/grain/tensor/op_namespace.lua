-- A namespace of ops, such as `grain.linalg`. Its function `f` is the op "PREFIX_f".

local entries = require "grain.core.entries"
local ops = require "grain.tensor.ops"

---@param prefix string
---@return table<string, function>
return function(prefix)
   local namespace = {}
   for name, op in entries(ops.documented) do
      local short = name:match("^" .. prefix .. "_(.+)")
      if short then
         namespace[short] = op
      end
   end
   return namespace
end
