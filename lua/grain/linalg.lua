-- `grain.linalg`: solvers, factorisations and norms.

---@class grain.linalg
---@field [string] fun(...): ...
local linalg = require "grain.tensor.op_namespace"("linalg")

return linalg
