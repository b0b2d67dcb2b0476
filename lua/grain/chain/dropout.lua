-- Dropout.

local Chain = require("grain.chain.base").Chain
local check = require "grain.core.check"
local ops = require "grain.tensor.ops"

--- In training mode, zeroes each element with probability `p` and scales up the rest.
---@class grain.Dropout: grain.Chain
local Dropout = Chain:extend("Dropout")

---@param p? number
function Dropout:init(p)
   self.p = check.argument(getmetatable(self).__name, "p", p, check.fraction(0.5))
end

---@param x grain.Tensor
---@return grain.Tensor
function Dropout:forward(x)
   return ops.dropout(x, self.p, self.training)
end

local layers = { Dropout = Dropout }

for rank = 1, 3 do
   local name, op = ("Dropout%dd"):format(rank), ops[("dropout%dd"):format(rank)]
   local class = Dropout:extend(name)
   layers[name] = class

   ---@param x grain.Tensor
   ---@return grain.Tensor
   function class:forward(x)
      return op(x, self.p, self.training)
   end
end

return layers
