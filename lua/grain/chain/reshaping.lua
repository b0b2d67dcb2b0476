-- Layers that only change a shape.

local check = require "grain.core.check"
local op_layer = require "grain.chain.op_layer"
local ops = require "grain.tensor.ops"

return {
   -- Keeps the batch axis unless told otherwise.
   Flatten = op_layer("Flatten", {
      op = ops.flatten,
      arguments = { "first_axis", "last_axis" },
      options = { first_axis = check.integer(2), last_axis = check.integer() },
   }),
}
