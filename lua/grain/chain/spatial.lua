-- Layers that resize images or compare them.

local check = require "grain.core.check"
local op_layer = require "grain.chain.op_layer"
local ops = require "grain.tensor.ops"

local is_factor = check.positive().test
local FACTORS = check.rule("a number above 0, or a list of them", function(value)
   return is_factor(value) or (check.is_list_of(value, is_factor) and #value > 0)
end)()

return {
   Upsample = op_layer("Upsample", {
      op = ops.interpolate,
      arguments = { "size" },
      options = {
         size = check.sizes(),
         scale_factor = FACTORS,
         mode = check.one_of({ "nearest", "linear", "bilinear", "trilinear", "bicubic", "area" }),
         align_corners = check.boolean(),
      },
   }),
   Correlation = op_layer("Correlation", {
      op = ops.correlation,
      inputs = 2,
      options = {
         kernel_size = check.count(),
         max_displacement = check.whole(),
         stride1 = check.count(),
         stride2 = check.count(),
         pad_size = check.whole(),
         is_multiply = check.boolean(),
      },
   }),
}
