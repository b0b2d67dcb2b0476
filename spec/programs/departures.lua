-- Where grain departs from PyTorch on purpose. docs/from-pytorch.md and docs/ops.md give each of these.

local departures = {}

local function finite(value)
   return math.abs(value) < math.huge
end

-- A name; the ops, where "*" is any and an op stands for its form in place too; and pieces of the error.
-- stylua: ignore
local RAISES = {
   grain = {
      { "a write through a view while gradients are recorded", "*", "cannot write through a view" },
      { "a view whose base was written to", "*", "view was taken before its base was changed" },
      { "a saved value that was changed", "gradients", "changed in place, but the gradient needs" },
      { "a number that the dtype cannot hold", "*", "cannot hold" },
      { "arithmetic on bools", "matmul mm bmm mv dot square pow", "not defined for bool" },
      { "the median of nothing", "median", "nothing to choose from" },
      { "resizing to nothing", "interpolate", "the size 0" },
      { "convolving to nothing", "conv_transpose1d conv_transpose2d conv_transpose3d", "leaves nothing" },
      { "scores with no classes", "cross_entropy nll_loss", "have no classes" },
      { "indices into an empty axis", "index_add index_fill index_select gather", "into an empty axis" },
   },
   PyTorch = {
      { "an op that it lacks for bools", "*", "not implemented for 'Bool'", "does not support bool" },
      { "an op that it lacks for bools", "sub", "with a bool tensor", "with two bool tensors" },
      { "a derivative that it lacks", "gradients", "multi_margin_loss_backward", "inplace version of" },
      { "a second derivative on an empty batch", "gradients", "cannot reshape tensor of 0" },
      { "statistics of integers", "mean var std norm", "floating point" },
      { "a fractional alpha for integers", "add sub", "alpha must not be a floating point" },
      { "a product of two dtypes", "matmul mm bmm mv dot", "same dtype", "scalar type", "not support dtype" },
      { "an image smaller than its padded window", "avg_pool3d", "smaller than kernel size" },
      { "padding from or to an empty tensor", "pad", "non-zero dimensions", "must be >= 1", "is too small" },
      { "a negative norm of nothing", "norm", "this dimension is empty", "on an empty tensor" },
      { "a norm of one value or none", "group_norm instance_norm", "than 1 value", "index 0 out of range" },
      { "slices of an empty tensor", "embedding index_select gradients", "should be positive" },
      { "slices of an empty tensor", "embedding", "out of DATA bounds" },
   },
}

-- A name, the ops, and a test of grain's element and PyTorch's. A `wild` step has infinities or NaNs.
local ELEMENTS = {
   {
      "a gradient that is not finite in PyTorch",
      "gradients",
      function(_, theirs)
         return not finite(theirs)
      end,
   },
   {
      "an infinite weight of a norm, which PyTorch folds into NaN",
      "batch_norm instance_norm group_norm",
      function(ours, theirs, step)
         return step.wild and math.abs(ours) == math.huge and theirs ~= theirs
      end,
   },
   {
      "0 times a logarithm of -inf is 0",
      "cross_entropy kl_div binary_cross_entropy_with_logits",
      function(ours, theirs, step)
         return step.wild and ours == ours and theirs ~= theirs
      end,
   },
   {
      "a gradient that overflows float16 on its way",
      "gradients",
      function(ours, _, step)
         return step.overflows and not finite(ours)
      end,
   },
   {
      "an infinite gradient times a 0 of cumprod, which PyTorch skips",
      "gradients",
      function(ours, _, step, ops)
         return step.wild and ops.cumprod and ours ~= ours
      end,
   },
   {
      "a NaN gradient that spreads over all of cholesky's matrix",
      "gradients",
      function(ours, _, step, ops)
         return step.wild and ops.cholesky and ours ~= ours
      end,
   },
   {
      "a neighbour that is not finite, which only one side reads",
      "interpolate",
      function(ours, theirs, step)
         return step.wild and not (finite(ours) and finite(theirs))
      end,
   },
   {
      "a masked value that is not finite, which PyTorch still multiplies",
      "scaled_dot_product_attention",
      function(ours, theirs, step)
         return step.wild and ours == ours and theirs ~= theirs
      end,
   },
   {
      "a NaN that PyTorch drops",
      "multi_margin_loss",
      function(ours, _, step)
         return step.wild and ours ~= ours
      end,
   },
   {
      "-0 and -inf to the power -0.5 are as in C",
      "pow",
      function(ours, theirs, step)
         return (ours == math.huge and theirs == -math.huge) or (step.wild and ours == 0 and theirs ~= theirs)
      end,
   },
}

local function covers(ops, op)
   return ops == "*" or (" " .. ops .. " "):find(" " .. op:gsub("_$", "") .. " ", 1, true)
end

--- The name of the departure by which only one side, "grain" or "PyTorch", raises; or nil.
function departures.raising(side, op, message)
   for _, row in ipairs(RAISES[side]) do
      for i = 3, covers(row[2], op) and #row or 0 do
         if message:find(row[i], 1, true) then
            return ("only %s raises: %s"):format(side, row[1])
         end
      end
   end
end

--- The name of the departure by which an element of a statement's result differs; or nil.
--- `ops` is the set of those that the program has run.
function departures.element(step, ours, theirs, ops)
   for _, row in ipairs(ELEMENTS) do
      if covers(row[2], step.op) and row[3](ours, theirs, step, ops) then
         return row[1]
      end
   end
end

return departures
