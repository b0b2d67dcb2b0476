-- Backward saves copies by adopting and overwriting gradients. None of that may show.

local grain = require "grain"

local function leaf(values, dtype)
   return grain.tensor(values, { dtype = dtype, requires_grad = true })
end

describe("backward", function()
   it("gives leaves that receive the same gradient one each, apart from the caller's", function()
      for _, combine in ipairs({ grain.add, grain.sub, grain.remainder }) do
         local a, b, c, seed = leaf({ 1, 2 }), leaf({ 3, 4 }), leaf({ 5, 6 }), grain.tensor({ 7, 8 })
         combine(a + b, c):view(2, 1):backward(seed:view(2, 1))
         a.grad:zero_()
         assert.close({ { 7, 8 }, { 7, 8 } }, { b.grad, seed }, 0)
      end
      local x, seed = leaf({ 1, 2 }), grain.tensor({ 7, 8 })
      x:backward(seed)
      x:backward(seed)
      assert.close({ { 14, 16 }, { 7, 8 } }, { x.grad, seed }, 0)
   end)

   it("takes the caller's gradient in the result's dtype", function()
      for _, dtype in ipairs({ "float64", "float16", "int64" }) do
         local x, seed = leaf({ 1, 2 }), grain.tensor({ 7, 8 }, { dtype = dtype })
         x:backward(seed)
         local y = x:relu()
         local at_y = grain.grad(y, y, { grad_outputs = seed })
         assert.same({ "float32", "float32" }, { x.grad.dtype, at_y.dtype })
         assert.close({ { 7, 8 }, { 7, 8 } }, { x.grad, at_y }, 0)
      end
   end)
end)

describe("grad", function()
   it("returns the gradient in the middle of a graph as it arrived there", function()
      for _, name in ipairs({ "relu", "tanh", "sigmoid", "gelu", "elu", "hardtanh" }) do
         local x = leaf({ -2, 0.5 })
         local y = grain[name](x)
         assert.close({ 3, 3 }, (grain.grad((y * 3):sum(), { y, x })), 0)
      end
   end)

   it("tells apart the results of one op", function()
      local both = grain.custom_op({
         name = "double_and_triple",
         forward = function(_, x)
            return x * 2, x * 3
         end,
         backward = function(_, first, second)
            return first * 2 + second * 3
         end,
      })
      local x = leaf({ 1 })
      local first, second = both(x)
      assert.close({ 7, 5, 31 }, { grain.grad(first * 5 + second * 7, { second, first, x }) }, 0)
      first, second = both(x)
      assert.is_nil(grain.grad(first, second, { allow_unused = true }))
   end)
end)
