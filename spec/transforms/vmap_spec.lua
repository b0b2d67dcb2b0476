local grain = require "grain"

local chain, vmap = grain.chain, grain.vmap

local function looped(fn, xs)
   local ys = {}
   for i = 1, xs:size(1) do
      ys[i] = fn(xs[i], i)
   end
   return grain.stack(ys)
end

local function flat(...)
   local parts = {}
   for i, x in ipairs({ ... }) do
      parts[i] = x:flatten()
   end
   return grain.cat(parts)
end

describe("vmap", function()
   before_each(function()
      grain.seed(1)
   end)

   it("joins the chunks of a result that holds itself", function()
      local x = grain.arange(3)
      local result = vmap(function(item)
         local own = { item = item }
         own.self = own
         return own
      end, { chunk_size = 2 })(x)
      assert.close(x, result.item, 0)
      assert.is_true(rawequal(result, result.self))
   end)

   it("maps any axis of nested arguments, into any axis of nested results", function()
      local a, b, w = grain.randn(4, 3), grain.randn(3, 4), grain.randn(3)
      for _, chunk_size in ipairs({ 4, 3 }) do
         local named, same, word = vmap(function(pair, shared, text)
            return { sum = pair.a + pair.b, dot = pair.a:dot(shared) }, shared, text
         end, {
            in_axes = { { a = 1, b = -1 }, false },
            out_axes = { { sum = 2, dot = 1 }, 1 },
            chunk_size = chunk_size,
         })({ a = a, b = b }, w, "text")
         assert.close(a:t() + b, named.sum)
         assert.close(a:mv(w), named.dot)
         assert.close(w:expand(4, 3), same)
         assert.equal("text", word)
      end
   end)

   it("nests, with each level's tensors in any combination", function()
      local xs, ys =
         grain.randn(4, 2, 3, { requires_grad = true }), grain.randn(5, 3, 3, { requires_grad = true })
      local function pair(x, y)
         return (x:matmul(y):softmax(1):cumsum(2) * x):sort(2):max(1) + grain.linalg.det(y)
      end
      local found = vmap(function(x)
         return vmap(pair, { in_axes = { false, 1 } })(x, ys)
      end)(xs)
      local expected = looped(function(x)
         return looped(function(y)
            return pair(x, y)
         end, ys)
      end, xs)
      assert.close(expected, found, 1e-5)
      assert.close(
         { grain.grad(expected:sin():sum(), { xs, ys }) },
         { grain.grad(found:sin():sum(), { xs, ys }) },
         1e-4
      )
   end)

   it("promotes a mapped scalar as a scalar, and takes no samples at all", function()
      local scaled = vmap(grain.mul)(grain.ones(2, 3), grain.ones(2, { dtype = "float64" }))
      assert.equal("float32", scaled.dtype)
      assert.same(
         { 0, 2 },
         vmap(chain.Sequential({ chain.Linear(3, 2), grain.softmax }))(grain.zeros(0, 3)).shape
      )
   end)

   local MODELS = {
      convolutions = function()
         local layers = { chain.Conv2d(2, 4, 3), chain.GroupNorm(2, 4), grain.relu, chain.MaxPool2d(2) }
         return chain.Sequential(layers), { 1, 2, 6, 6 }
      end,
      attention = function()
         return chain.TransformerBlock(8, 2):eval(), { 1, 4, 8 }
      end,
      recurrence = function()
         return chain.LSTM(3, 4), { 2, 5, 3 }
      end,
   }
   for name, make in pairs(MODELS) do
      it("gives each sample's gradients, compiled too, for a model with " .. name, function()
         local model, shape = make()
         local function gradients(x)
            return flat(grain.grad(model(x):sin():sum(), model:parameters()))
         end
         local compiled = grain.compile(vmap(gradients))
         for _ = 1, 2 do
            local xs = grain.randn({ 3, unpack(shape) })
            local expected = looped(gradients, xs)
            assert.close(expected, vmap(gradients)(xs), 1e-4)
            assert.close(expected, compiled(xs), 1e-4)
            assert.close(
               expected:sum(1),
               flat(grain.grad(vmap(model)(xs):sin():sum(), model:parameters())),
               1e-4
            )
         end
      end)
   end

   it("gives each sample's gradient of a language model's loss, with padding", function()
      local gpt =
         grain.models.GPT2({ vocab_size = 20, n_positions = 8, n_embd = 8, n_layer = 1, n_head = 2 }):eval()
      local function gradients(ids)
         return flat(
            grain.grad(
               gpt:loss(ids, { mask = ids, labels = ids:masked_fill(ids:eq(0), -100) }),
               gpt:parameters()
            )
         )
      end
      local batch = grain.tensor({ { { 3, 1, 4, 1 } }, { { 5, 9, 2, 0 } } }, { dtype = "int64" })
      assert.close(looped(gradients, batch), vmap(gradients)(batch), 1e-5)
   end)

   it("gives a sample's gradient through what made the batch", function()
      local w, xs = grain.randn(3, { requires_grad = true }), grain.randn(4, 3)
      local found = vmap(function(h)
         return grain.grad(h:square():sum(), w)
      end)(xs * w)
      assert.close(2 * xs:square() * w, found)
   end)

   it("has first and second derivatives from outside", function()
      local function layer(xs, w)
         return vmap(function(x)
            return x:matmul(w):tanh():outer(x)
         end)(xs)
      end
      local function slopes(xs, w)
         return { grain.grad(layer(xs, w):square():sum(), { xs, w }, { create_graph = true }) }
      end
      assert.is_true(grain.gradcheck(slopes, { grain.randn(3, 2), grain.randn(2, 2) }))
   end)

   it("runs compiled functions, custom ops and recomputed blocks", function()
      local cube = grain.custom_op({
         name = "cube",
         forward = function(ctx, a)
            ctx:save(a)
            return a ^ 3
         end,
         backward = function(ctx, gy)
            return 3 * ctx:saved() ^ 2 * gy
         end,
      })
      local double, xs = grain.compile(grain.add), grain.randn(4, 3, { requires_grad = true })
      double(grain.ones(3), grain.ones(3))
      local mapped = vmap(function(x)
         return grain.recompute(cube, double(x, x))
      end)
      assert.close(24 * xs ^ 2, grain.grad(mapped(xs):sum(), xs), 1e-4)
      assert.close(24 * xs ^ 2, grain.grad(grain.recompute(mapped, xs):sum(), xs), 1e-4)
   end)

   it("writes in place into mapped tensors, and into no shared one", function()
      local xs = grain.tensor({ { 1, 2 }, { 3, 4 } })
      local ys = vmap(function(x)
         local y = x:zeros_like()
         y[1] = x[2]
         x:mul_(10)
         return y:add_(1)
      end)(xs)
      assert.same({ { { 3, 1 }, { 5, 1 } }, { { 10, 20 }, { 30, 40 } } }, { ys:totable(), xs:totable() })
      vmap(function(x)
         x:add_(xs[1])
      end)(xs)
      assert.same({ { 20, 40 }, { 40, 60 } }, xs:totable())
      local total = grain.zeros(2)
      assert.raises(
         "a tensor that they share",
         vmap(function(x)
            return total:add_(x)
         end),
         xs
      )
      assert.same({ 0, 0 }, total:totable())
      assert.raises("whose samples share memory", vmap(grain.neg_), grain.ones(3):expand(2, 3))
      assert.raises("a tensor that they share", vmap(chain.BatchNorm1d(2)), grain.randn(3, 4, 2))
   end)

   it("draws for each sample, unless told to draw alike", function()
      local q = grain.randn(1, 6, 4)
      for _, draw in ipairs({
         function()
            return grain.randn(8)
         end,
         function()
            return grain.randperm(20)
         end,
         function()
            return grain.dropout(grain.ones(64))
         end,
         function()
            return grain.ones(50):multinomial(10)
         end,
         function()
            return grain.scaled_dot_product_attention(q, q, q, { dropout = 0.5 })
         end,
      }) do
         local apart, alike = vmap(draw)(grain.zeros(2)), vmap(draw, { randomness = "same" })(grain.zeros(2))
         assert.is_false(apart[1]:equal(apart[2]))
         assert.is_true(alike[1]:equal(alike[2]))
      end
      assert.same(
         grain.arange(5):expand(3, 5):totable(),
         vmap(function()
            return (grain.randperm(5):sort())
         end)(grain.zeros(3)):totable()
      )
   end)

   it("lets nothing but ops see a mapped tensor", function()
      local xs, escaped = grain.ones(2, 1, { requires_grad = true }), nil
      vmap(function(x)
         assert.matches("a value for each sample of vmap  (1 float32", tostring(x), 1, true)
         for _, fn in ipairs({ x.item, x.totable, grain.serialize }) do
            assert.raises("a value for each sample of a vmap", fn, x)
         end
         assert.raises("use grain.grad", x.backward, x:sum())
         escaped = x * 2
      end)(xs)
      assert.is_nil(xs.grad)
      assert.raises("a value for each sample of a vmap", escaped.backward, escaped)
      assert.raises("a value for each sample of a vmap", grain.compile(grain.neg), escaped)
      assert.raises("NaN", grain.detect_anomaly, vmap(grain.sqrt), grain.tensor({ 1, -1 }))
   end)

   it("explains bad input, and is over after an error", function()
      local x = grain.ones(2, 3)
      assert.raises("one argument has 2 samples, but another has 3", vmap(grain.add), x, x:t())
      assert.raises("shape 2x3 has no axis 3", vmap(grain.neg, { in_axes = 3 }), x)
      assert.raises("a result of shape 2x3 has no axis 3", vmap(grain.neg, { out_axes = 3 }), x)
      assert.raises("'in_axes' has no axis for argument 2", vmap(grain.add, { in_axes = { 1 } }), x, x)
      assert.raises("no tensor among the arguments", vmap(grain.add), 1, 2)
      assert.raises("an axis from 1", vmap, grain.neg, { in_axes = 0 })
      assert.raises("did you mean 'in_axes'", vmap, grain.neg, { in_dims = 1 })
      assert.raises("shapes 3 and 4 do not broadcast", vmap(grain.add), x, grain.ones(2, 4))
      assert.raises("cannot yield", coroutine.wrap(vmap(coroutine.yield)), x)
      assert.raises("vmap: an exported model cannot use it", grain.export, vmap(grain.neg), x, "unwritten.h5")
      local function nest(y)
         return vmap(nest)(y:unsqueeze(1))
      end
      assert.raises("at most 6 vmaps can be nested", nest, x)
      assert.equal(3, #grain.rand(3):totable())
   end)
end)
