-- jvp, jacobian, hessian and functional_call, against formulas.

local grain = require "grain"

local chain, jacobian, vmap = grain.chain, grain.jacobian, grain.vmap

local F64 = { dtype = "float64" }

describe("the derivatives of a function", function()
   local a, x, v
   before_each(function()
      grain.seed(1)
      a, x, v = grain.randn(2, 3, F64), grain.randn(3, F64), grain.randn(3, F64)
   end)
   local function f(t)
      return a:mv(t):sin()
   end
   local function exact(t)
      return a:mv(t):cos():unsqueeze(2) * a
   end
   local function g(t)
      return f(t):sum()
   end
   local function exact_hessian(t)
      return -a:t():matmul(f(t):unsqueeze(2) * a)
   end

   it("are its Jacobian in either mode, its product with a vector, and its Hessian", function()
      for _, options in ipairs({
         {},
         { mode = "forward" },
         { chunk_size = 1 },
         { mode = "forward", chunk_size = 2 },
      }) do
         local found = jacobian(f, x, options)
         assert.close(exact(x), found, 1e-12)
         assert.same({ { 2, 3 }, false }, { found.shape, found.requires_grad })
      end
      local y, dy = grain.no_grad(grain.jvp, f, { x }, { v })
      assert.close({ f(x), exact(x):mv(v) }, { y, dy }, 1e-12)
      assert.close(exact_hessian(x), grain.hessian(g, x), 1e-12)
      assert.is_false(x.requires_grad or y.requires_grad or dy.requires_grad)
   end)

   it(
      "have the structure of the results, and then of the inputs, with zeros where nothing depends",
      function()
         local function pair(p)
            return { p.m:mv(p.x), p.x:sum(), grain.ones(4) }
         end
         for _, mode in ipairs({ "reverse", "forward" }) do
            local found = jacobian(pair, { m = a, x = x }, { mode = mode })
            assert.close(a, found[1].x)
            assert.close(grain.eye(2):unsqueeze(3) * x, found[1].m)
            assert.close(
               { grain.ones(3), grain.zeros(2, 3), grain.zeros(4, 3) },
               { found[2].x, found[2].m, found[3].x }
            )
         end
         local ys, dys = grain.jvp(function(p, scale, same)
            return p.x * scale, same:square(), "text"
         end, { { x = x }, 3, x }, { { x = v }, 0, 2 * v })
         assert.close({ 3 * x, 3 * v, 4 * x * v }, { ys[1], dys[1], dys[2] }, 1e-12)
      end
   )

   it("go forward through a custom op only if its backward is recorded", function()
      local function square(through)
         return grain.custom_op({
            name = "square",
            forward = function(ctx, t)
               ctx:save(t)
               return t:square()
            end,
            backward = function(ctx, gy)
               return 2 * ctx:saved() * through(gy)
            end,
         })
      end
      assert.close(2 * x * v, select(2, grain.jvp(square(grain.clone), { x }, { v })), 1e-12)
      assert.raises("differentiates a custom op's backward", grain.jvp, square(grain.detach), { x }, { v })
      assert.close((2 * x):diag(), jacobian(square(grain.detach), x), 1e-12)
   end)

   it("compose with each other, with vmap and with compile", function()
      local xs = grain.randn(4, 3, F64)
      local function slope(t)
         return jacobian(g, t)
      end
      local function along_v(t)
         return (select(2, grain.jvp(slope, { t }, { v })))
      end
      for _, wrap in ipairs({ assert, grain.compile }) do
         local hessians = wrap(vmap(function(t)
            return grain.hessian(g, t), jacobian(slope, t, { mode = "forward" }), along_v(t)
         end))
         for _, batch in ipairs({ xs * 2, xs }) do
            local expected = vmap(exact_hessian)(batch)
            assert.close({ expected, expected, expected:matmul(v) }, { hessians(batch) }, 1e-12)
         end
      end
      local whole = jacobian(vmap(grain.compile(f)), xs)
      assert.close(vmap(exact)(xs), whole:diagonal(0, 1, 3):movedim(3, 1), 1e-12)
      assert.close(vmap(exact)(xs), whole:sum(3), 1e-12)
   end)

   it("have gradients, for their inputs and for what the function holds", function()
      assert.is_true(grain.gradcheck(function(matrix, t, tangent)
         a = matrix
         return jacobian(f, t), grain.hessian(g, t), grain.jvp(f, { t }, { tangent })
      end, { a, x, v }))
      local w = grain.tensor(2, { requires_grad = true })
      local slope = jacobian(function(t)
         return t * w:square()
      end, w)
      assert.close({ 4, 4 }, { slope, grain.grad(slope, w) })
   end)

   it("train what the function holds, with backward after a vmap", function()
      local w, xs = grain.tensor(2, { requires_grad = true }), grain.tensor({ 1, 3 })
      local function cubic(t)
         return w * t ^ 3
      end
      vmap(function(t)
            local leaf = t:clone()
            leaf.requires_grad = true
            return grain.hessian(cubic, t) + grain.grad(cubic(leaf), leaf, { create_graph = true })
         end)(xs)
         :sum()
         :backward()
      assert.close((6 * xs + 3 * xs:square()):sum(), w.grad)
   end)

   it("see the draws of one call, even through a recomputed block", function()
      local y
      local found = jacobian(function(t)
         y = grain.recompute(grain.dropout, t)
         return y
      end, grain.ones(32))
      assert.close(y:diag(), found)
   end)

   it("explain bad input", function()
      assert.raises("only floating-point tensors", jacobian, f, x:to("int64"))
      assert.raises("must return a tensor", jacobian, tostring, x)
      assert.raises("a tensor of one element, not shape 2", grain.hessian, f, x)
      assert.raises(
         "an input of shape 3 needs a tangent of that shape, not shape 2x3",
         grain.jvp,
         f,
         { x },
         { a }
      )
      assert.raises("1 inputs but 2 tangents", grain.jvp, f, { x }, { v, v })
      assert.raises("'inputs' must be a list", grain.jvp, f, x, v)
   end)
end)

describe("functional_call", function()
   local call = grain.functional_call

   it("uses the given tensors, sends gradients to them, and leaves the chain as it was", function()
      local model, x = chain.Sequential({ chain.Linear(2, 1) }), grain.tensor({ { 1, 2 } })
      local own, w = model[1].weight, grain.tensor({ { 3 }, { 4 } }, { requires_grad = true })
      local y = call(model, { ["1.weight"] = w }, x)
      y:backward()
      assert.close({ 11 + model[1].bias, x, 1 }, { y, w.grad, model[1].bias.grad })
      assert.raises("features", call, model, { ["1.weight"] = w }, grain.ones(3))
      assert.is_true(model[1].weight == own and own.grad == nil)
      assert.raises("did you mean '1.weight'", call, model, { ["1.wieght"] = w }, x)
      assert.raises("has shape 1x2, but the chain's has shape 2x1", call, model, { ["1.weight"] = x }, x)
   end)

   it("keeps weights tied, under either name", function()
      local model =
         chain.Sequential({ chain.Linear(2, 3, { bias = false }), chain.Linear(3, 2, { bias = false }) })
      chain.tie(model[2], "weight", model[1], "weight", { transpose = true })
      local w, x = grain.randn(2, 3), grain.randn(4, 2)
      assert.close(x:mm(w):mm(w:t()), call(model, { ["1.weight"] = w }, x))
      assert.close(x:mm(w):mm(w:t()), call(model, { ["2.weight"] = w:t() }, x))
      assert.raises("are tied", call, model, { ["1.weight"] = w, ["2.weight"] = w:t() }, x)
   end)

   it("runs an ensemble under vmap and compile, past a plan of the chain's own", function()
      local model, x = chain.Sequential({ chain.Linear(3, 2) }), grain.randn(5, 3)
      local outer = chain.Sequential({ model })
      outer.forward = grain.compile(function(_, t)
         return model(t)
      end)
      outer(x)
      local ensemble = grain.compile(vmap(function(w)
         return call(outer, { ["1.1.weight"] = w }, x)
      end))
      for _ = 1, 3 do
         local ws = grain.randn(4, 3, 2)
         assert.close(x:matmul(ws) + model[1].bias, ensemble(ws), 1e-5)
         assert.close(x:matmul(ws[1]) + model[1].bias, call(outer, { ["1.1.weight"] = ws[1] }, x), 1e-5)
      end
   end)

   it("gives its tensors to a recomputed block's second run", function()
      local model, x = chain.Sequential({ chain.Linear(2, 2), grain.sin }), grain.randn(3, 2)
      local outer, w = chain.Sequential({ model }), grain.randn(2, 2, { requires_grad = true })
      function outer.forward(_, t)
         return grain.recompute(model, t)
      end
      local expected = x:t():mm((x:mm(w) + model[1].bias):cos())
      assert.close(expected, grain.grad(call(outer, { ["1.1.weight"] = w }, x):sum(), w), 1e-5)
   end)

   it("takes and gives tables by name, with parameter_table and grad", function()
      local model, x = chain.Linear(2, 1), grain.tensor({ 1, 2 })
      local named = model:parameter_table()
      local grads = grain.grad(call(model, named, x):sum(), named)
      assert.close({ x, 1 }, { grads.weight, grads.bias })
      assert.raises("do not depend on input 'bias'", grain.grad, model.weight:sum(), named)
      model.bias.requires_grad = false
      assert.same({ "weight" }, require("grain.core.check").names(model:parameter_table()))
   end)
end)
