-- Dropout.

local Chain = require("grain.chain.base").Chain
local check = require "grain.core.check"
local ops = require "grain.tensor.ops"

--- In training mode, zeroes each element with probability `p` and scales up the rest.
---@class grain.Dropout: grain.Chain
local Dropout = Chain:extend("Dropout")

---@param p? number
function Dropout:init(p)
   self.p = check.argument("Dropout", "p", p, check.fraction(0.5))
end

---@param x grain.Tensor
---@return grain.Tensor
function Dropout:forward(x)
   return ops.dropout(x, self.p, self.training)
end

return { Dropout = Dropout }
