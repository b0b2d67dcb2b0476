local grain = require "grain"

describe("TransformerDecoderBlock", function()
   it("decodes a step at a time as it does at once, and ignores masked memory", function()
      grain.seed(1)
      local block = grain.chain.TransformerDecoderBlock(8, 2, { norm_first = false })
      local x, memory, cache, steps = grain.randn(2, 3, 8), grain.randn(2, 4, 8), {}, {}
      for t = 1, 3 do
         steps[t] = block(x:narrow(2, t, 1), memory, { cache = cache, memory_mask = grain.arange(4):lt(3) })
      end
      assert.close(block(x, memory:narrow(2, 1, 3)), grain.cat(steps, 2), 1e-5)
      assert.raises("'memory' must be a tensor", block, x, { causal = true })
   end)
end)
