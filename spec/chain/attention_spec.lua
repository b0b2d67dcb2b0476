-- Attention and its chains. Their values against PyTorch's are in the op table.

local grain = require "grain"
local refusals = require "spec.support.refusals"
local chain, attention = grain.chain, grain.scaled_dot_product_attention

before_each(function()
   grain.seed(3)
end)

describe("scaled_dot_product_attention", function()
   local q, k = grain.randn(2, 3, 4), grain.randn(2, 5, 4)

   it("gives zeros, and no gradient, for a row that is all masked", function()
      local x = grain.parameter(grain.randn(2, 4))
      local y = attention(x, k[1], k[2], { mask = grain.tensor({ { 0 }, { -math.huge } }) })
      y:sum():backward()
      assert.close(grain.zeros(2, 4), grain.stack({ y[2], x.grad[2] }), 0)
   end)

   it("drops weights, and scales up the rest", function()
      local weights =
         attention(grain.zeros(500, 1), grain.zeros(4, 1), grain.ones(4):diag(), { dropout = 0.75 })
      assert.is_true((weights:eq(0) + weights:eq(1)):all():item())
      assert.close(0.25, weights:mean(), 0.04)
   end)

   local NAME = "scaled_dot_product_attention: "
   refusals(it, {
      { NAME .. "causal = true is ambiguous for 3 queries and 5 keys", q, k, k, { causal = true } },
      { NAME .. "'causal' must be true, false or", q, q, q, { causal = 1 } },
      { NAME .. "q must end in time x width", q[1][1], k, k },
      { NAME .. "k must be floating-point", q, k:to("int64"), k },
      { NAME .. "q (shape 2x3x4) and k (shape 2x4x5) differ in width", q, k:transpose(2, 3), k },
      { NAME .. "k (shape 2x5x4) and v (shape 2x3x4) differ in length", q, k, q },
      { NAME .. "the batch axes of q", q, grain.zeros(3, 5, 4), k },
      { NAME .. "a mask of shape 5x3 does not broadcast to 2x3x5", q, k, k, { mask = grain.zeros(5, 3) } },
      { NAME .. "the mask must be bool or floating-point", q, k, k, { mask = grain.arange(5) } },
      { NAME .. "'dropout' must be from 0 to 1", q, k, k, { dropout = -1 } },
   })
end)

describe("the attention chains", function()
   it("give with a cache what they give on the whole sequence", function()
      local block, x, cache, parts =
         chain.TransformerBlock(8, 2, { causal = true }), grain.randn(2, 7, 8), {}, {}
      for i, part in ipairs({ x:split({ 3, 1, 3 }, 2) }) do
         parts[i] = block(part, { cache = cache })
      end
      assert.close(block(x), grain.cat(parts, 2), 1e-5)
      assert.same({ 2, 2, 7, 4 }, cache.keys.shape)
   end)

   it("project another sequence into the cache only once", function()
      local layer, cache = chain.MultiHeadAttention(8, 2, { kdim = 3 }), {}
      local x, memory = grain.randn(2, 4, 8), grain.randn(2, 5, 3)
      layer(x, memory, { cache = cache })
      local keys = cache.keys
      assert.close(layer(x, memory), layer(x, memory, { cache = cache }), 0)
      assert.equal(keys, cache.keys)
   end)

   it("leave the cache alone when a call fails", function()
      local layer, x, cache = chain.MultiHeadAttention(8, 2), grain.randn(2, 4, 8), {}
      layer(x, { cache = cache })
      assert.raises("does not broadcast to 2x2x4x8", layer, x, { cache = cache, mask = grain.zeros(4, 4) })
      assert.equal(4, cache.keys:size(3))
   end)

   it("let a call override causal", function()
      local causal, x = chain.MultiHeadAttention(8, 2, { causal = true }), grain.randn(2, 4, 8)
      local open = chain.MultiHeadAttention(8, 2):copy_(causal)
      assert.close(open(x), causal(x, { causal = false }), 0)
      assert.close(causal(x), open(x, { causal = true }), 0)
   end)

   it("drop out in training only", function()
      local block, x = chain.TransformerBlock(8, 2, { dropout = 1 }), grain.randn(2, 4, 8)
      assert.close(x, block(x), 0)
      assert.close(block.attention.output.bias, block.attention(x)[{ 1, 1 }], 0)
      assert.close(chain.TransformerBlock(8, 2):copy_(block)(x), block:eval()(x), 0)
   end)

   it("name what is wrong", function()
      assert.raises(
         "TransformerBlock: a width of 8 does not divide into 3 heads",
         chain.TransformerBlock,
         8,
         3
      )
      assert.raises("did you mean 'cache'", chain.TransformerBlock(8, 2), grain.zeros(1, 2, 8), { cach = {} })
      assert.raises("must end in time x width", chain.MultiHeadAttention(8, 2), grain.zeros(8))
   end)
end)
