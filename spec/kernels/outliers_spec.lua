-- An outlier's rounding errors must stay in the results of convolution that it is a term of.

local grain = require "grain"
local kernels = require "spec.support.kernels"

local ALL = {}

--- Each result errs by at most 2^-12 of the root of the sum of its terms' squares. That sum is the
--- same convolution, or gradient, of the operands' squares. Inside an outlier's windows, a tap that is
--- small by chance rounds as its filter's others do, so it counts as the filter's median.
local function assert_local(label, convolve, x, w, g)
   local expected, found = kernels.in_both_widths(convolve, { x, w }, { g })
   local function squared(operand)
      return operand:to("float64"):square()
   end
   local sizes = squared(w):maximum(squared(w):flatten(3):median(3):view(w:size(1), w:size(2), 1, 1))
   local squares = kernels.differentiate(convolve, { squared(x), sizes }, "float64", { squared(g) })
   for i, name in ipairs({ "the result", "the input's gradient", "the weight's gradient" }) do
      local excess = (found[i] - expected[i]):abs() - 2 ^ -12 * squares[i]:sqrt()
      assert(excess:max():item() <= 0, ("%s: %s is off by %g"):format(label, name, excess:max():item()))
   end
end

local function padded(padding, op)
   return function(x, w)
      return (op or grain.conv2d)(x, w, nil, { padding = padding })
   end
end

describe("#kernels convolution with an outlier", function()
   kernels.seeded(3)

   local IMAGE_PLACES = {
      ["one value"] = { 1, 3, 4, 5 },
      ["a pixel"] = { 1, ALL, 5, 4 },
      ["a corner"] = { 1, ALL, -1, -1 },
      ["a region"] = { 1, ALL, { 1, 5 }, { 3, 6 } },
   }
   local WEIGHT_PLACES = {
      ["one weight"] = { 2, -1, 1, 3 },
      ["a tap"] = { ALL, ALL, 1, 1 },
      ["a filter"] = { 3, 2, ALL, ALL },
   }

   for _, case in ipairs({
      { "many tiles", padded(1), { 4, 32, 14, 15 }, { 35, 32, 3, 3 } },
      { "no padding", padded(0), { 6, 17, 14, 11 }, { 32, 17, 3, 3 } },
      { "few tiles", padded(1), { 2, 97, 12, 11 }, { 96, 97, 3, 3 } },
      { "a transposed convolution", padded(1, grain.conv_transpose2d), { 4, 32, 12, 16 }, { 32, 24, 3, 3 } },
   }) do
      local name, convolve, x_shape, w_shape = unpack(case)
      for operand, places in ipairs({ IMAGE_PLACES, WEIGHT_PLACES, IMAGE_PLACES }) do
         it(
            ("keeps it local in the %s, with %s"):format(({ "input", "weight", "gradient" })[operand], name),
            function()
               for where, place in pairs(places) do
                  for _, size in ipairs({ 1e4, 1e9, 1e30 }) do
                     local x, w = grain.randn(x_shape):relu(), grain.randn(w_shape) * 0.06
                     local operands = { x, w, grain.randn_like(convolve(x, w)):relu() }
                     operands[operand][place] = -size * (operand == 2 and 0.06 or 1)
                     assert_local(("%s of %g"):format(where, size), convolve, unpack(operands))
                  end
               end
            end
         )
      end
   end

   it("leaves a blank background blank", function()
      local x, g = grain.zeros(4, 32, 16, 16), grain.zeros(4, 32, 16, 16)
      x[{ ALL, ALL, { 3, 9 }, { 6, 13 } }] = grain.randn(4, 32, 7, 8)
      g[{ ALL, ALL, { 2, 11 }, { 5, 14 } }] = grain.randn(4, 32, 10, 10)
      x[{ 2, 7, 14, 2 }] = 1e9
      assert_local("blank", padded(1), x, grain.randn(32, 32, 3, 3), g)
   end)

   it("leaves the weight's gradient alone where the loss masks it", function()
      local x, g = grain.randn(4, 32, 16, 16), grain.randn(4, 32, 16, 16)
      x[{ 2, ALL, 7, 7 }] = -9999
      g[{ 2, ALL, { 6, 8 }, { 6, 8 } }] = 0
      assert_local("masked", padded(1), x, grain.randn(32, 32, 3, 3), g)
   end)

   it("finds it beside a channel of larger values and smaller weights", function()
      local x, w = grain.randn(4, 32, 16, 16), grain.randn(32, 32, 3, 3)
      x[{ ALL, 1 }]:mul_(1e8)
      w[{ ALL, 1 }]:mul_(1e-8)
      x[{ 1, 2, 7, 7 }] = 1e7
      assert_local("scaled", padded(1), x, w, grain.randn(4, 32, 16, 16))
   end)

   it("gives the same bits on any threads, and when a plan fuses what follows", function()
      local x, w, bias = grain.randn(5, 32, 15, 15):relu(), grain.randn(40, 32, 3, 3), grain.randn(40)
      x[{ 2, ALL, 7, 7 }], x[{ 4, ALL, { 1, 9 } }] = 1e9, 0
      local addend = grain.conv2d(x, w, bias, { padding = 1 }):sin()
      local function run(input)
         return (grain.conv2d(input, w, bias, { padding = 1 }) + addend):relu()
      end
      grain.set_threads(1)
      local expected = run(x)
      grain.set_threads(grain.instruction_set() == "portable" and 1 or 4) -- OpenBLAS rounds by its share
      local compiled = grain.compile(run)
      compiled(x)
      assert.close({ expected, expected }, { run(x), compiled(x) }, 0)
   end)
end)
