-- Attention and its chains. Their values against PyTorch's are in the op table.

local grain = require "grain"
local refusals = require "spec.support.refusals"
local same_as_eager = require "spec.support.same_as_eager"
local system = require "spec.support.system"
local chain, attention = grain.chain, grain.scaled_dot_product_attention

local function integers(list)
   return grain.tensor(list, { dtype = "int64" })
end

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

   for _, dtype in ipairs({ "float32", "float64" }) do -- the kernel, and the decomposition
      it("ignores what lies beyond the key length and the last offset, in " .. dtype, function()
         local x = grain.randn({ 1, 2, 6, 4 }, { dtype = dtype })
         local real = grain.parameter(x:narrow(3, 1, 4):clone())
         local expected = attention(real, real, real)
         expected:sum():backward()
         x:narrow(3, 5, 2):fill_(0 / 0)
         x.requires_grad = true
         for _, y in ipairs({
            attention(x, x, x, { offsets = integers({ 0, 4 }) }),
            attention(x:narrow(3, 1, 4), x, x, { key_length = integers({ 4 }) }),
         }) do
            assert.close(expected:pad({ 0, 0, 0, y:size(3) - 4 }), y, 1e-6)
            assert.close(real.grad:pad({ 0, 0, 0, 2 }), grain.grad(y:sum(), { x }), 1e-5)
         end
      end)

      it("refuses bad lengths and offsets in " .. dtype, function()
         local x = grain.zeros({ 1, 2, 6, 4 }, { dtype = dtype })
         for text, options in pairs({
            ["'key_length' must be from 0 to the length of k, not 7"] = { key_length = { 7 } },
            ["'key_length' must be from 0 to the length of k, not -1"] = { key_length = { -1 } },
            ["'offsets' must start at 0, not 1"] = { offsets = { 1, 6 } },
            ["the length of k, not 9 (at position 2)"] = { offsets = { 0, 9, 6 } },
            ["must be 0 or more, not -2 (at position 2)"] = { offsets = { 0, 5, 3, 6 } },
         }) do
            local name, list = next(options)
            assert.raises(text, attention, x, x, x, { [name] = integers(list) })
         end
      end)
   end

   it("has second derivatives through dropout", function()
      local x, direction = grain.randn({ 2, 5, 3 }, { dtype = "float64" }), grain.randn(2, 5, 3)
      local function curvature(dtype)
         grain.seed(1)
         local leaf = grain.parameter(x:to(dtype))
         local loss = attention(leaf, leaf, leaf, { dropout = 0.4, bias = leaf:select(3, 1):unsqueeze(2) })
         local slope = grain.grad(loss:square():sum(), { leaf }, { create_graph = true })
         return grain.grad((slope * direction):sum(), { leaf })
      end
      assert.close(curvature("float64"), curvature("float32"), 1e-3)
   end)

   it("decodes every step from one plan", function()
      same_as_eager(1, function(wrap, note)
         local keys = grain.zeros({ 1, 2, 9, 16 }, { dtype = "bfloat16" })
         local frequencies = grain.rand(8)
         local step = wrap(function(query, key, position)
            keys:index_copy_(3, position, grain.rope(key, position, frequencies))
            return attention(query, keys, keys, { key_length = position + 1, window = 5 })
         end)
         for position = 0, 8 do
            note(step(grain.randn(1, 6, 1, 16), grain.randn(1, 2, 1, 16), integers({ position })))
         end
      end)
   end)

   it("follows new offsets, and drops other weights, at each replay", function()
      same_as_eager(1, function(wrap, note)
         local x = grain.parameter(grain.randn(1, 2, 7, 4))
         local step = wrap(function(offsets)
            local y = attention(x, x, x, { offsets = offsets, dropout = 0.5 })
            return y:detach(), grain.grad(y:square():sum(), { x })
         end)
         for cut = 0, 4 do
            note(step(integers({ 0, cut, 6 })))
         end
      end)
   end)

   it("exports and infers shapes with every option", function()
      local function attend(x, bias, length, offsets)
         local turned = grain.rope(x, grain.arange(6), grain.ones(2))
         local keys = turned:narrow(2, 1, 2)
         return attention(
            turned,
            keys,
            keys,
            { bias = bias, key_length = length, offsets = offsets, window = 2 }
         )
      end
      local path, x, bias = system.folder() .. "/model.h5", grain.randn(1, 4, 6, 4), grain.randn(4, 6, 6)
      grain.export(attend, { x, bias, integers({ 6 }), integers({ 0, 2, 6 }) }, path)
      local others = { x, bias, integers({ 5 }), integers({ 0, 3, 4 }) }
      assert.close(attend(unpack(others)), grain.import(path)(unpack(others)), 0)

      local free = grain.symbol.variable("x")
      local y = attention(free, free, free, { key_length = others[3], offsets = others[4], dropout = 0.5 })
      assert.same({ x.shape }, (select(2, y:infer_shape({ x = x.shape }))))
   end)

   it("copies neither a cache nor heads that are views", function()
      local x, cache = grain.randn(2, 5, 6, 16):transpose(2, 3), grain.randn(2, 2, 9, 16)
      local frequencies, positions, length = grain.rand(8), grain.arange(5), integers({ 7 })
      local step = grain.compile(function()
         cache:index_copy_(3, positions, x:narrow(2, 1, 2))
         local y = attention(grain.rope(x, positions, frequencies), cache, cache, { key_length = length })
         return y:transpose(2, 3):flatten(3)
      end)
      step()
      assert.matches("^3 kernels.*scatter_into.*rotate_pairs.*attend", tostring(step))
   end)

   it("leaves a cache in its dtype under autocast", function()
      local x, cache = grain.ones(1, 1), grain.tensor({ { 1000.25 }, { 1000 } })
      local options = { key_length = integers({ 2 }) }
      local y = grain.autocast("bfloat16", attention, x, cache, grain.tensor({ { 1 }, { 0 } }), options)
      assert.equal("bfloat16", y.dtype)
      assert.close(1 / (1 + math.exp(-0.25)), y:item(), 4e-3)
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
      {
         NAME .. "the 3 heads of q (shape 1x3x1x4) are not a multiple of the 2",
         grain.zeros(1, 3, 1, 4),
         k,
         k,
      },
      { NAME .. "the batch axes of q (4x3x4)", grain.zeros(4, 3, 4), k, k },
      { NAME .. "the bias must be floating-point", q, k, k, { bias = grain.arange(5):gt(0) } },
      { NAME .. "a bias of shape 4 does not broadcast to 2x3x5", q, k, k, { bias = grain.zeros(4) } },
      { NAME .. "'window' must be at least 1, not 0", q, k, k, { window = 0 } },
      { NAME .. "'key_length' must be a tensor of integers", q, k, k, { key_length = grain.ones(1) } },
      { NAME .. "'key_length' must have one element", q, k, k, { key_length = integers({ 1, 2 }) } },
      { NAME .. "causal = true is ambiguous with", q, q, q, { key_length = integers({ 1 }), causal = true } },
      { NAME .. "'offsets' must be a vector", q, q, q, { offsets = integers({ { 0, 3 } }) } },
      { NAME .. "'offsets' needs as many queries as keys", q, k, k, { offsets = integers({ 0, 3 }) } },
   })
end)

describe("rope", function()
   local x, positions = grain.randn(2, 3, 4), grain.arange(3)
   refusals(it, {
      {
         "rope: 3 frequencies turn a pair each, but the input (shape 2x3x4) is 4 wide",
         x,
         positions,
         grain.ones(3),
      },
      { "rope: the frequencies must be a vector", x, positions, grain.ones(1, 2) },
      { "rope: positions of shape 2 do not broadcast", x, grain.arange(2), grain.ones(2) },
      { "rope: the input must be floating-point", x:to("int64"), positions, grain.ones(2) },
   })
end)

describe("index_copy_", function()
   it("writes through a view, and from the tensor's own elements", function()
      local x = grain.arange(8):view(2, 4):clone()
      x[2]:index_copy_(1, integers({ 1, 2, 3 }), x[2]:narrow(1, 1, 3))
      assert.same({ { 0, 1, 2, 3 }, { 4, 4, 5, 6 } }, x:totable())
   end)

   it("changes nothing if an index is bad", function()
      local x = grain.zeros(2, 3)
      assert.raises(
         "index 3 at position 2 is outside 0..2",
         x.index_copy_,
         x,
         2,
         integers({ 0, 3 }),
         grain.ones(2, 2)
      )
      assert.close(grain.zeros(2, 3), x, 0)
      assert.raises("share memory", x.index_copy_, x[1]:expand(2, 3), 2, integers({ 0 }), grain.ones(2, 1))
   end)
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

   it("share keys among heads, and keep to a window", function()
      local layer, x = chain.MultiHeadAttention(8, 4, { kv_heads = 2, window = 3 }), grain.randn(2, 6, 8)
      local function heads_of(projection, times)
         return projection(x):view(2, 6, -1, 2):transpose(2, 3):repeat_interleave(times, 2)
      end
      local band = grain.ones(6, 6):tril():triu(-2):gt(0)
      local y = attention(heads_of(layer.query, 1), heads_of(layer.key, 2), heads_of(layer.value, 2), band)
      local expected, cache = layer.output(y:transpose(2, 3):flatten(3)), {}
      assert.close(expected, layer(x), 1e-5)
      assert.close(expected[1], layer(x[1]), 1e-5)
      layer(x:narrow(2, 1, 4), { cache = cache })
      assert.close(expected:narrow(2, 5, 2), layer(x:narrow(2, 5, 2), { cache = cache }), 1e-5)
      assert.same({ 8, 2 }, chain.TransformerBlock(8, 4, { kv_heads = 1 }).attention.key.weight.shape)
      assert.raises(
         "4 heads are not a multiple of kv_heads = 3",
         chain.MultiHeadAttention,
         8,
         4,
         { kv_heads = 3 }
      )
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
