-- Layers that only change a shape.

local check = require "grain.core.check"
local of_op = require "grain.chain.of_op"
local ops = require "grain.tensor.ops"

return {
   -- Keeps the batch axis unless told otherwise.
   Flatten = of_op("Flatten", {
      op = ops.flatten,
      arguments = { "first_axis", "last_axis" },
      options = { first_axis = check.integer(2), last_axis = check.integer() },
   }),
}
