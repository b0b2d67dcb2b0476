-- The norms' float32 kernels on random and ragged shapes, against float64.

local grain = require "grain"
local kernels = require "spec.support.kernels"
local random = math.random

--- Each takes an input whose second axis is also its last, an optional weight and an optional bias.
local NORMS = {
   layer_norm = function(x, weight, bias)
      return grain.layer_norm(x, x:size(2), weight, bias)
   end,
   rms_norm = function(x, weight)
      return grain.rms_norm(x, x:size(2), weight, 1e-5)
   end,
   batch_norm = function(x, weight, bias)
      return grain.batch_norm(x, nil, nil, weight, bias, true)
   end,
}

--- The input, and perhaps a weight and a bias.
local function operands(name, rows, width)
   local weight = random(4) > 1 and grain.randn(width) or nil
   local bias = random(4) > 1 and name ~= "rms_norm" and grain.randn(width) or nil
   return grain.randn(rows, width) * 2 + 1, weight, bias
end

local function agree(name, rows, width)
   kernels.agree(("%s of %dx%d"):format(name, rows, width), NORMS[name], operands(name, rows, width))
end

describe("#kernels the norms", function()
   kernels.seeded(5)

   for _, name in ipairs({ "layer_norm", "rms_norm", "batch_norm" }) do
      it(name .. " agrees at any number of rows and columns", function()
         for case = 1, 90 do
            local most = ({ { 40, 40 }, { 1500, 70 }, { 70, 1300 } })[case % 3 + 1]
            agree(name, random(4, most[1]), random(4, most[2]))
         end
      end)
   end

   it("stay accurate over long sums, and over one to three columns", function()
      for width = 1, 3 do
         agree("batch_norm", 300001, width)
      end
      agree("layer_norm", 2, 300001)
   end)

   it("lose no variance to a mean that is far larger than the spread", function()
      local x = grain.tensor({ -1, 1 }):expand(500, 2):reshape(1000, 1) + 2 ^ 20
      assert.close(x - 2 ^ 20, NORMS.batch_norm(x), 1e-5)
      assert.close(x:t() - 2 ^ 20, NORMS.layer_norm(x:t()), 1e-5)
      local flat = grain.full({ 77, 77 }, 12345.678)
      assert.close({ flat * 0, flat * 0 }, { NORMS.batch_norm(flat), NORMS.layer_norm(flat) }, 0)
      for _, image in ipairs({ flat:view(1, 77, 77), flat:t():unsqueeze(1) }) do
         assert.close(image * 0, image:group_norm(7), 0)
      end
      assert.close(x - 2 ^ 20, x:view(1, 2, 500):group_norm(1):view(1000, 1), 1e-5)
   end)

   it("keep a NaN to its own row or column", function()
      local x = grain.randn(40, 19)
      x[{ 3, 18 }] = 0 / 0
      local by_row, by_column = NORMS.layer_norm(x), NORMS.batch_norm(x)
      assert.same({ 19, 40 }, { by_row:ne(by_row):sum():item(), by_column:ne(by_column):sum():item() })
   end)

   it("batch_norm by running statistics agrees", function()
      for _ = 1, 30 do
         local x, weight, bias = operands("batch_norm", random(900), random(70))
         local mean, variance = grain.randn(x:size(2)), grain.rand(x:size(2)) + 0.5
         grain.set_threads(random(5))
         local expected = grain.batch_norm(x:to("float64"), mean, variance, weight, bias)
         assert.close(expected, grain.batch_norm(x, mean, variance, weight, bias), 1e-5)
      end
   end)

   it("batch_norm takes and gives channels-last images without a copy", function()
      local x = grain.parameter(grain.randn(8, 16, 16, 32))
      collectgarbage()
      collectgarbage("stop")
      local before = grain.memory().live_bytes
      local y = NORMS.batch_norm(x:permute(1, 4, 2, 3))
      local grown = grain.memory().live_bytes - before
      collectgarbage("restart")
      assert.is_true(grown < 1.5 * 4 * x:numel())
      local pixels = y:permute(1, 3, 4, 2)
      assert.equal(pixels, pixels:contiguous())
   end)
end)
