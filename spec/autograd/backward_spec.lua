local grain = require "grain"

local function leaf(values)
   return grain.tensor(values, { requires_grad = true })
end

describe("backward", function()
   it("adds up over branches and over calls, until the gradient is cleared", function()
      local x = leaf({ 1, 2 })
      for _ = 1, 2 do
         (x * x + x):sum():backward()
      end
      assert.close({ 6, 10 }, x.grad)
      local kept = x.grad
      x.grad = nil
      x:sum():backward()
      assert.close({ { 6, 10 }, { 1, 1 } }, { kept, x.grad })
   end)

   it("gives each leaf a gradient of its own, in its own dtype, and leaves the caller's alone", function()
      local a, b, seed =
         leaf({ 1, -2 }), grain.tensor({ 1, 1 }, { dtype = "float64", requires_grad = true }), grain.ones(2)
      local c = leaf({ 0, 0 })
      for _ = 1, 2 do
         (a + b + c):backward(seed)
      end
      a:relu():backward(seed)
      assert.close({ { 3, 2 }, { 2, 2 }, { 2, 2 }, { 1, 1 } }, { a.grad, b.grad, c.grad, seed })
      assert.same({ "float32", "float64" }, { a.grad.dtype, b.grad.dtype })
   end)

   it("goes through a million chained ops, and frees them #long", function()
      local x = leaf(1)
      local y = x
      for _ = 1, 1e6 do
         y = y + 1
      end
      y:backward()
      assert.close({ 1000001, 1 }, { y, x.grad })
   end)

   it("frees what it saved, unless asked to retain it", function()
      local x = leaf(0)
      local y = x:exp()
      y:backward({ retain_graph = true })
      y:backward()
      assert.close(2, x.grad)
      assert.raises("the values that exp saved were freed", y.backward, y)
   end)

   it("follows writes in place", function()
      local x, w = leaf({ 1, 2, 3 }), leaf(5)
      local y = x * 2
      y:mul_(y)
      y[2] = w
      y:sum():backward()
      assert.close({ { 8, 0, 24 }, 1 }, { x.grad, w.grad })
   end)

   it("refuses what would give a wrong gradient, before changing anything", function()
      local x, other = leaf({ 1, 2 }), leaf(1)
      local y = x:exp()
      y:add_(1)
      local loss = y:sum() + other
      assert.raises("the result of exp was changed in place", loss.backward, loss)
      assert.is_nil(other.grad)
      assert.raises("requires gradients in place", x.add_, x, 1)
      local base = x * 1
      local view = base[1]
      assert.raises("cannot write through a view", view.mul_, view, 2)
      base:mul_(2)
      assert.raises("taken before its base was changed", view.exp, view)
      assert.raises("needs a gradient as an argument", base.backward, base)
      assert.raises("the gradient has shape 9 but the tensor has shape 2", base.backward, base, grain.ones(9))
   end)

   it("records nothing under no_grad, which an error also ends", function()
      local x = leaf(1)
      assert.is_false(grain.no_grad(grain.exp, x).requires_grad)
      assert.raises("on purpose", grain.no_grad, error, "on purpose")
      assert.is_true(x:exp().requires_grad)
      assert.is_false(grain.detach({ { x } })[1][1].requires_grad)
   end)
end)

describe("grad", function()
   it("returns gradients of any order, for any tensor in the graph", function()
      local x, unused = leaf(2), leaf(0)
      local square = x * x
      local first, middle = grain.grad(square * square, { x, square }, { create_graph = true })
      local second = grain.grad(first, x, { create_graph = true })
      assert.close({ 32, 8, 48, 48 }, { first, middle, second, (grain.grad(second, x)) })
      assert.is_nil(x.grad)
      assert.raises("do not depend on input 2", grain.grad, x * 2, { x, unused })
   end)
end)

describe("gradcheck", function()
   it("checks a chain's parameters, in any layout", function()
      local model = grain.chain.Linear(2, 3)
      model.weight = grain.parameter(grain.randn(3, 2):t())
      assert.is_true(grain.gradcheck(model, { grain.randn(4, 2) }))
   end)

   it("passes on the inputs after a nil", function()
      local function wrong_in_last(a, _, b)
         return a * b:detach()
      end
      assert.raises("of input 3", grain.gradcheck, wrong_in_last, { grain.ones(1), nil, grain.ones(1) })
      assert.raises("a list of at most 250", grain.gradcheck, wrong_in_last, { [2 ^ 30] = 1 })
   end)

   it("passes a right gradient, and names the worst element of a wrong one", function()
      local x = grain.tensor({ { 1, 2 }, { 5, 3 } })
      assert.is_true(grain.gradcheck(grain.tanh, { x }))
      assert.raises(
         "for element { 2, 1 } of input 1, backward gives 5 but differences give 10",
         grain.gradcheck,
         function(a)
            return a * a:detach()
         end,
         { x }
      )
   end)
end)

describe("an optimizer", function()
   it("refuses a gradient that was resized", function()
      local x = leaf({ 1, 2, 3 })
      local opt = grain.optim.Adam({ x })
      x:sum():backward()
      x.grad:resize_(1)
      assert.raises("a gradient has shape 1 but its parameter has shape 3", opt.step, opt)
   end)
end)
