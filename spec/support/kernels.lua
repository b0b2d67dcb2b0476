-- What the specs of CPU kernels share. Their oracle is float64, which takes another path altogether
-- (decompositions, scalar formulas and OpenBLAS) and which the op table ties to PyTorch.

local assert = require "luassert"
local busted = require "busted"
local grain = require "grain"

local kernels = {}

--- Within a `describe`: each spec starts from this seed, and may set the count of threads.
---@param seed integer
function kernels.seeded(seed)
   local threads = grain.threads()
   busted.before_each(function()
      grain.seed(seed)
   end)
   busted.after_each(function()
      grain.set_threads(threads)
   end)
end

--- The results of `fn` on the inputs in a dtype, and then the gradient of each input that is not nil.
---@param fn function
---@param inputs grain.Tensor[]
---@param dtype string
---@param seeds grain.Tensor[] the results' gradients; those that are missing are drawn, and added to it
---@return grain.Tensor[]
function kernels.differentiate(fn, inputs, dtype, seeds)
   local arguments, leaves, outputs, grads = {}, {}, {}, {}
   for i = 1, table.maxn(inputs) do
      if inputs[i] then
         arguments[i] = inputs[i]:to(dtype):detach()
         arguments[i].requires_grad = true
         leaves[#leaves + 1] = arguments[i]
      end
   end
   local results = { fn(unpack(arguments, 1, table.maxn(inputs))) }
   for i, y in ipairs(results) do
      if y.requires_grad then
         seeds[i] = seeds[i] or grain.randn_like(y)
         outputs[#outputs + 1], grads[#grads + 1] = y, seeds[i]:to(dtype)
      end
   end
   for _, grad in ipairs({ grain.grad(outputs, leaves, { grad_outputs = grads }) }) do
      results[#results + 1] = grad
   end
   return results
end

--- What `differentiate` gives in float64, and in float32, on a random number of threads.
---@param fn function
---@param inputs grain.Tensor[]
---@param seeds? grain.Tensor[]
---@return grain.Tensor[] expected, grain.Tensor[] found
function kernels.in_both_widths(fn, inputs, seeds)
   grain.set_threads(math.random(5))
   seeds = seeds or {}
   local found = kernels.differentiate(fn, inputs, "float32", seeds)
   return kernels.differentiate(fn, inputs, "float64", seeds), found
end

--- Asserts that float32 errs by at most 1e-5 of each tensor's largest value, or of 1 if that is more.
---@param label string
---@param fn function
---@param ... grain.Tensor?
function kernels.agree(label, fn, ...)
   local wide, narrow = kernels.in_both_widths(fn, { ... })
   for i, expected in ipairs(wide) do
      assert.same(expected.shape, narrow[i].shape)
      local off = (narrow[i] - expected):abs():max():item() / math.max(expected:abs():max():item(), 1)
      assert(off <= 1e-5, ("%s: tensor %d is off by %g"):format(label, i, off))
   end
end

return kernels
