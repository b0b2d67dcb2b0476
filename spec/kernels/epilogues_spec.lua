-- Each path through the product and convolution kernels must give, with an epilogue, the very bits
-- that the separate ops give.

local grain = require "grain"
local kernels = require "spec.support.kernels"

local function channels_last(batch, channels, size)
   return grain.randn(batch, size, size, channels):permute(1, 4, 2, 3)
end

local function product(rows, depth, columns)
   return grain.linear, grain.randn(rows, depth), grain.randn(depth, columns), grain.randn(columns)
end

local function convolution(batch, channels, size, kernel, groups)
   local function convolve(x, weight, bias)
      return grain.conv(x, weight, bias, { padding = (kernel - 1) / 2, groups = groups })
   end
   local weight = grain.randn(channels, channels / groups, kernel, kernel)
   return convolve, channels_last(batch, channels, size), weight, grain.randn(channels)
end

describe("#kernels epilogues", function()
   kernels.seeded(2)

   for _, case in ipairs({
      { "a blocked product", product, 70, 600, 37 },
      { "a product of few rows", product, 3, 300, 301 },
      { "a product of few columns", product, 301, 300, 3 },
      { "a product in layers", product, 19, 5000, 21 },
      { "a sweep", convolution, 3, 19, 13, 5, 1 },
      { "a sweep over few pixels", convolution, 1, 640, 2, 5, 1 },
      { "a depthwise convolution", convolution, 2, 37, 9, 3, 37 },
      { "Winograd's method", convolution, 5, 43, 15, 3, 1 },
      { "Winograd's method on few tiles", convolution, 1, 131, 11, 3, 1 },
   }) do
      it("change no bit of " .. case[1], function()
         grain.set_threads(3)
         local layer, x, weight, bias = case[2](unpack(case, 3))
         x.requires_grad = true
         local seed = layer(x, weight, bias):detach()
         local addend = seed:sin()
         local function run(input)
            local h = (input * 2):relu()
            local y = (layer(h, weight, bias) + addend):relu()
            return y:detach(),
               grain.grad({ y, h:sin() }, { input }, { grad_outputs = { seed, input:detach() } })
         end
         local compiled = grain.compile(run)
         compiled(x)
         assert.close({ run(x) }, { compiled(x) }, 0)
         local fused = {}
         for _, row in
            ipairs(grain.profile(function()
               compiled(x)
            end, { print = false, trace = false }))
         do
            fused[row.op:match("_then_(.*)") or ""] = true
         end
         assert(fused.add_then_relu and fused.add_then_relu_grad or grain.instruction_set() == "portable")
      end)

      it("keep the denormals that are added to " .. case[1], function()
         grain.set_threads(3)
         local layer, x, weight = case[2](unpack(case, 3))
         x:zero_()
         local addend = layer(x, weight):normal_() * 1e-40
         local row = addend.ndim == 2 and addend[1] or 0
         local compiled = grain.compile(function(input)
            return (layer(input, weight) + addend):relu(), layer(input, weight) + row
         end)
         compiled(x)
         assert(addend:max():item() > 0)
         assert.close({ addend:relu(), addend * 0 + row }, { compiled(x) }, 0)
      end)
   end
end)
