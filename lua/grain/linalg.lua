-- `grain.linalg`: solvers and factorisations. Each is the op of that name with "linalg_" before it.

local entries = require "grain.core.entries"

---@class grain.linalg
---@field [string] fun(a: grain.Tensor, ...): ...
local linalg = {}

for name, op in entries(require("grain.tensor.ops").documented) do
   local short = name:match("^linalg_(.+)")
   if short then
      linalg[short] = op
   end
end

return linalg
