-- The float32 LSTM kernels on random and ragged shapes, against float64.

local grain = require "grain"
local kernels = require "spec.support.kernels"
local ops = require "grain.tensor.ops"
local agree, random = kernels.agree, math.random

describe("#kernels sequences:", function()
   kernels.seeded(5)

   it("the LSTM agrees, whether threads share rows or units", function()
      for case = 1, 60 do
         local batch, time = random(case % 2 == 0 and 80 or 8), random(6)
         local n, lengths = random(case % 3 == 0 and 200 or 40), grain.randint(0, time + 1, { batch })
         local options = { cell = "lstm", slots = 1, reverse = random(2) == 1 }
         options.lengths = random(3) == 1 and lengths or nil
         local unused = random(4) -- one of the results, or none, gets no gradient
         local function lstm(x, input, recurrent, bias, h, c)
            local results = { ops.recur(x, input, recurrent, bias, nil, h, c, options) }
            results[unused] = results[unused] and results[unused]:detach()
            return unpack(results)
         end
         agree(
            ("%dx%dx%d"):format(batch, time, n),
            lstm,
            grain.randn(batch, time, 3),
            grain.randn(3, 4 * n),
            grain.randn(n, 4 * n) / math.sqrt(n),
            grain.randn(4 * n),
            grain.randn(1, batch, n),
            grain.randn(1, batch, n)
         )
      end
   end)
end)
