-- What a tensor stands for in the graph after `copy_`.

local grain = require "grain"

describe("a tensor that another was copied into", function()
   it("is not that leaf: it has no grad of its own, and can be written again", function()
      local w, y = grain.tensor({ 2, 3 }, { requires_grad = true }), grain.zeros(2)
      y:copy_(w):mul_(y):sum():backward()
      assert.same({ 4, 6 }, w.grad:totable())
      assert.is_nil(grain.zeros(2):copy_(w).grad)
   end)

   it("gets only the gradient of its own uses", function()
      local source = grain.tensor({ 2, 3 }, { requires_grad = true }) * 1
      local y = grain.zeros(2):copy_(source)
      assert.same({ 5, 5 }, grain.grad((5 * y + source):sum(), { y }):totable())
   end)
end)
