-- The attention and RoPE kernels on random and ragged shapes, against their decompositions in float64.

local grain = require "grain"
local kernels = require "spec.support.kernels"
local attention, agree, random = grain.scaled_dot_product_attention, kernels.agree, math.random

local function pick(...)
   return (select(random(select("#", ...)), ...))
end

local function integers(list)
   return grain.tensor(list, { dtype = "int64" })
end

--- Batch x heads x length x width, in one of three memory orders.
local function heads_of(batch, heads, length, width, layout)
   layout = layout or random(3)
   return layout == 1 and grain.randn(batch, heads, length, width)
      or layout == 2 and grain.randn(batch, length, heads, width):transpose(2, 3)
      or grain.randn(batch, heads, width, length):transpose(3, 4)
end

--- The shape of the scores, with 1 along some axes and without some of the first.
local function broadcast_shape(...)
   local shape = {}
   for i, size in ipairs({ ... }) do
      shape[i] = random(i == 4 and 8 or 2) == 1 and 1 or size
   end
   return { unpack(shape, pick(1, 1, 2, 3, 4)) }
end

--- Scattered, or hiding long runs of keys at either end or in the middle.
local function random_mask(shape)
   local keys = shape[#shape]
   local distance = (grain.arange(keys) - random(keys)):abs()
   local run = pick(distance:ge(0), distance:lt(random(keys)), distance:ge(random(keys)))
   return grain.rand(shape):lt(pick(0.6, 1)):logical_and(run)
end

local function random_offsets(keys)
   local offsets = { 0 }
   for i = 2, random(5) do
      offsets[i] = random(offsets[i - 1], keys)
   end
   return integers(offsets)
end

--- Draws every option at random, and compares the result and all the gradients.
local function agree_with_any_options(queries, keys, width, value_width, layout)
   local batch, key_heads, group = random(2), random(2), pick(1, 1, 2, 3, 4, 7)
   local options = {
      causal = pick(false, "bottom_right"),
      window = random(4) == 1 and random(keys) or nil,
      key_length = random(3) == 1 and integers({ random(0, keys) }) or nil,
      dropout = random(4) == 1 and 0.3 or nil,
   }
   if (queries == keys or options.key_length) and random(3) == 1 then
      options.offsets = random_offsets(keys)
   end
   local function any_shape()
      return broadcast_shape(batch, key_heads * group, queries, keys)
   end
   local kind, seed = random(5), random(2 ^ 30)
   local boolean = kind <= 2 and random_mask(any_shape()) or nil
   local additive = kind == 3 and grain.where(random_mask(any_shape()), grain.randn(keys), -math.huge) or nil
   agree(
      ("%d queries, %d keys, groups of %d, seed %d"):format(queries, keys, group, seed),
      function(q, k, v, mask, bias)
         options.mask, options.bias = mask or boolean, bias
         grain.seed(seed)
         return attention(q, k, v, options)
      end,
      heads_of(batch, key_heads * group, queries, width),
      heads_of(pick(1, batch), key_heads, keys, width, layout),
      heads_of(batch, key_heads, keys, value_width, layout),
      additive,
      random(3) == 1 and grain.randn(any_shape()) or nil
   )
end

describe("#kernels attention", function()
   kernels.seeded(5)

   it("agrees at any lengths, widths and strides", function()
      for case = 1, 60 do
         local batch, heads, most = random(2), random(3), case == 20 and 700 or case % 4 == 0 and 200 or 40
         local causal, queries = ({ false, true, "bottom_right" })[case % 3 + 1], random(most)
         local keys, width = causal == true and queries or random(most), random(case % 5 == 0 and 130 or 34)
         agree(
            ("%d queries, %d keys, causal %s"):format(queries, keys, causal),
            function(q, k, v)
               return attention(q, k, v, { causal = causal })
            end,
            heads_of(batch, heads, queries, width),
            heads_of(batch, pick(1, heads), keys, width),
            heads_of(batch, pick(1, heads), keys, random(70))
         )
      end
   end)

   it("agrees with any options together", function()
      for case = 1, 100 do
         local keys = random(case % 4 == 0 and 150 or 30)
         agree_with_any_options(pick(keys, random(40)), keys, pick(16, random(20)), pick(16, random(20)))
      end
   end)

   it("agrees for one query in each head", function()
      for _ = 1, 60 do
         agree_with_any_options(1, random(300), 16 * random(4), 16 * random(7), random(2))
      end
   end)

   it("reads a cache in half precision, and nothing beyond its length", function()
      for case = 1, 48 do
         local dtype, group = case % 2 == 0 and "float16" or "bfloat16", case % 5 + 1
         local queries, length, width = pick(1, 1, 5), random(5, 200), pick(16, 112, 10)
         local q, cache =
            grain.randn(1, 2 * group, queries, width), grain.randn(2, 1, 2, 210, width):to(dtype)
         local used = cache:narrow(4, 1, length):to("float64")
         cache:narrow(4, length + 1, 210 - length):fill_(0 / 0)
         local expected = attention(q:to("float64"), used[1], used[2], { causal = "bottom_right" })
         local options = { causal = "bottom_right", key_length = integers({ length }) }
         assert.close(expected, attention(q, cache[1], cache[2], options), 1e-5)
      end
   end)

   it("gives the same bits on any number of threads", function()
      for _, queries in ipairs({ 1, 150 }) do
         local inputs =
            { grain.randn(2, 4, queries, 16), grain.randn(2, 2, 600, 16), grain.randn(4, queries, 600) }
         local function attend(q, k, bias)
            grain.seed(1)
            return attention(q, k, k, { bias = bias, window = 400, dropout = queries > 1 and 0.5 or 0 })
         end
         local seeds = {}
         grain.set_threads(1)
         local alone = kernels.differentiate(attend, inputs, "float32", seeds)
         grain.set_threads(5)
         for i, shared in ipairs(kernels.differentiate(attend, inputs, "float32", seeds)) do
            assert.close(alone[i], shared, 0)
         end
      end
   end)

   it("keeps nothing of size queries x keys for its gradient", function()
      local x = grain.parameter(grain.randn(1, 1, 2048, 4))
      local options = { mask = grain.arange(2048):lt(100), bias = grain.randn(2048), dropout = 0.1 }
      collectgarbage()
      local before = grain.memory().live_bytes
      local y = attention(x, x, x, options)
      assert.is_true(y.requires_grad and grain.memory().live_bytes - before < 2 ^ 17)
   end)
end)

describe("#kernels rope", function()
   kernels.seeded(6)

   it("agrees at any widths, strides and positions", function()
      for case = 1, 40 do
         local batch, heads, length, width =
            random(2), random(4), random(case % 8 == 0 and 200 or 9), random(2, 80)
         local positions = grain.randint(0, 200000, pick({ length }, { batch, 1, length }, { heads, 1 }, {}))
         local frequencies = grain.rand(pick(math.floor(width / 2), random(math.floor(width / 2))))
         local options = { interleaved = case % 2 == 0, scale = pick(1, 1.2) }
         agree(("width %d"):format(width), function(x)
            return grain.rope(x, positions, frequencies, options)
         end, heads_of(batch, heads, length, width))
      end
   end)

   it("rounds half precision only once", function()
      local positions, frequencies = grain.arange(5), grain.rand(20)
      for _, dtype in ipairs({ "float16", "bfloat16" }) do
         local x = grain.randn(3, 5, 44):to(dtype)
         local expected = grain.rope(x:to("float32"), positions, frequencies):to(dtype)
         assert.close(expected, grain.rope(x, positions, frequencies), 0)
      end
   end)
end)
