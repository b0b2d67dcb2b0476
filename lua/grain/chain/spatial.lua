-- Layers that flatten, resize or correlate images.

local check = require "grain.core.check"
local op_layer = require "grain.chain.op_layer"
local ops = require "grain.tensor.ops"

local FACTORS = check.list("a number above 0, or a list of them", check.positive().test, 1, true)()
local FACTOR = { factor = check.required(check.count()) }

return {
   -- Keeps the batch axis unless told otherwise.
   Flatten = op_layer("Flatten", {
      op = ops.flatten,
      arguments = { "first_axis", "last_axis" },
      options = { first_axis = check.integer(2), last_axis = check.integer() },
   }),
   Upsample = op_layer("Upsample", {
      op = ops.interpolate,
      arguments = { "size" },
      options = {
         size = check.sizes(),
         scale_factor = FACTORS,
         mode = check.one_of({
            "nearest",
            "linear",
            "bilinear",
            "trilinear",
            "bicubic",
            "area",
            "nearest-exact",
         }),
         antialias = check.boolean(),
         align_corners = check.boolean(),
      },
   }),
   PixelShuffle = op_layer(
      "PixelShuffle",
      { op = ops.pixel_shuffle, arguments = { "factor" }, options = FACTOR }
   ),
   PixelUnshuffle = op_layer(
      "PixelUnshuffle",
      { op = ops.pixel_unshuffle, arguments = { "factor" }, options = FACTOR }
   ),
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
