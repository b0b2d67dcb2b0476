-- The float32 LSTM and attention kernels on random and ragged shapes, against float64.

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

   it("attention agrees at any lengths, widths and strides", function()
      for case = 1, 120 do
         local batch, heads, most =
            random(2), random(3), case % 20 == 0 and 900 or case % 4 == 0 and 230 or 40
         local function heads_of(length, width)
            local layout = random(3)
            return layout == 1 and grain.randn(batch, heads, length, width)
               or layout == 2 and grain.randn(batch, length, heads, width):transpose(2, 3)
               or grain.randn(batch, 1, width, length):transpose(3, 4)
         end
         local causal, queries = ({ false, true, "bottom_right" })[case % 3 + 1], random(most)
         local keys, width = causal == true and queries or random(most), random(case % 5 == 0 and 130 or 34)
         agree(("%d queries, %d keys, causal %s"):format(queries, keys, causal), function(q, k, v)
            return grain.scaled_dot_product_attention(q, k, v, { causal = causal })
         end, heads_of(queries, width), heads_of(keys, width), heads_of(keys, random(70)))
      end
   end)

   if grain.instruction_set() == "portable" then
      return -- it has no attention kernel, and the decomposition keeps the weights
   end
   it("attention's gradient keeps nothing of size queries x keys", function()
      local x = grain.parameter(grain.randn(1, 1, 2048, 4))
      collectgarbage()
      local before = grain.memory().live_bytes
      local y = grain.scaled_dot_product_attention(x, x, x, { causal = true })
      assert.is_true(y.requires_grad and grain.memory().live_bytes - before < 2 ^ 17)
   end)
end)
