-- Gradient hooks, against gradients worked out by hand.

local grain = require "grain"

local function leaf(values)
   return grain.tensor(values, { requires_grad = true })
end

local function double(grad)
   return 2 * grad
end

describe("a gradient hook", function()
   it("sees the whole gradient of a result once, and replaces it", function()
      local w, seen = leaf({ 1, 2 }), {}
      local h = w * 3
      h:register_hook(function(grad)
         seen[#seen + 1] = grad:totable()
      end)
      h:register_hook(double)
      h:register_hook(function(grad)
         grad:add_(1)
      end)
      local loss = (h:square() + h):sum()
      loss:backward()
      assert.same({ { 7, 13 } }, seen)
      assert.close({ 45, 81 }, w.grad)
   end)

   it("sees only this pass's gradient of a leaf, until it is removed", function()
      local w = leaf({ 1, -4 })
      local remove = w:register_hook(function(grad)
         return grad:clamp(-1, 1):to("float64")
      end)
      for _ = 1, 2 do
         (w * w):sum():backward()
      end
      assert.same({ { 2, -2 }, "float32" }, { w.grad:totable(), w.grad.dtype })
      assert.close({ 1, -1 }, grain.grad((w * w):sum(), w))
      remove()
      remove()
      assert.close({ 2, -8 }, grain.grad((w * w):sum(), w))
   end)

   it("belongs to one of an op's results, and changes no gradient that shares its memory", function()
      local w = leaf({ 1, 2, 3 })
      local a, b, unused = w:chunk(3)
      b:register_hook(grain.neg_)
      unused:register_hook(error)
      assert.close({ 1, -1, 0 }, grain.grad((a + b):sum(), w))
   end)

   it("stays with the value from before an in-place op, and may remove itself", function()
      local w = leaf(1)
      local h, remove = w * 1, nil
      remove = h:register_hook(function(grad)
         remove()
         return grad + 1
      end)
      h:mul_(5)
      assert.close({ 6, 5 }, { grain.grad(h, w, { retain_graph = true }), grain.grad(h, w) })
   end)

   it("is differentiated, mapped and recomputed", function()
      local w = leaf(3)
      local h = w * 1
      local remove = h:register_hook(grain.square)
      local slope = grain.grad(h * h, w, { create_graph = true })
      remove()
      assert.close({ 36, 24 }, { slope, grain.grad(slope, w) })

      local function block(x)
         local y = x * w
         y:register_hook(double)
         return y:square():sum()
      end
      local xs = grain.tensor({ 1, 2 })
      local function each(x)
         return grain.grad(block(x), w)
      end
      assert.close({ 12, 48 }, grain.vmap(each)(xs))
      assert.close(60, grain.grad(grain.vmap(block)(xs):sum(), w))
      assert.close(60, grain.grad(grain.recompute(block, xs), w))
   end)

   it("is part of a compiled step, which follows its changes", function()
      local w, x, factor = leaf(1), leaf(3), 2
      local step = grain.compile(function(given)
         local y, seen = w * given, nil
         y:register_hook(function(grad)
            seen = grad
         end)
         local for_w, for_x = grain.grad(5 * y, { w, given })
         return { for_w, for_x, seen }
      end)
      local function expect(values)
         assert.close({ values, values }, { step(x), step(x) })
      end
      expect({ 15, 5, 5 })
      local remove = w:register_hook(function(grad)
         return factor * grad
      end)
      expect({ 30, 5, 5 })
      factor = 3
      expect({ 45, 5, 5 })
      remove()
      expect({ 15, 5, 5 })
      x:register_hook(double)
      expect({ 15, 10, 5 })
   end)

   it("is freed with a tensor that it holds", function()
      local before = grain.memory().live_bytes
      local function make()
         local w = grain.zeros(2 ^ 18, { requires_grad = true })
         w:register_hook(function(grad)
            return grad * w
         end)
      end
      make()
      for _ = 1, 3 do
         collectgarbage()
         grain.memory()
      end
      assert.is_true(grain.memory().live_bytes < before + 2 ^ 19)
   end)

   it("explains bad input, and leaves the gradient as it was", function()
      local w = leaf({ 1, 2 })
      assert.raises("does not require gradients", w.register_hook, w:detach(), double)
      assert.raises("'hook' must be a function", w.register_hook, w, 1)
      w:register_hook(grain.sum)
      assert.raises("a hook must return nil or a gradient of shape 2 on cpu", w.backward, w:sum())
      assert.is_nil(w.grad)
      grain.scope(function()
         return (w * 2):register_hook(double)
      end)()
   end)
end)
