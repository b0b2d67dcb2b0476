-- What the op table cannot say about the shape and index ops: memory, identity and errors.

local grain = require "grain"
local refusals = require "spec.support.refusals"

describe("tile", function()
   it("gives the same at any rank", function()
      local x = grain.arange(0, 6):view(2, 3)
      assert.close(x:tile(2, 3):flatten(), x:view(1, 1, 1, 1, 1, 2, 3):tile(2, 3):flatten(), 0)
   end)
end)

describe("resize_", function()
   it("keeps the tensor and its leading elements, and fills the rest with zeros", function()
      local x = grain.arange(1, 7):view(2, 3):t()
      assert.equal(x, x:resize_(2, 4))
      assert.same({ { 1, 4, 2, 5 }, { 3, 6, 0, 0 } }, x:totable())
      assert.same({ 1, 4 }, x:resize_({ 2 }):totable())
      assert.same({ 0, 0 }, x:resize_(0):resize_(2):totable())
   end)

   it("leaves views and saved values as they were", function()
      local x, w = grain.tensor({ 1, 2, 3 }), grain.ones(3, { requires_grad = true })
      local view, loss = x:narrow(1, 2, 2), (x * w):sum()
      x:resize_(1000):fill_(7)
      loss:backward()
      assert.same({ 2, 3 }, view:totable())
      assert.same({ 1, 2, 3 }, w.grad:totable())
   end)

   it("refuses a tensor that requires gradients, and a bad shape, and then changes nothing", function()
      local x = grain.ones(2, { requires_grad = true })
      assert.raises("resize_: cannot resize a tensor that requires gradients", x.resize_, x, 3)
      x:sum():backward()
      x.requires_grad = false
      assert.raises("negative size", x.resize_, x, -1)
      assert.same({ 1, 1 }, x:totable())
      assert.is_nil(x:resize_(3).grad)
   end)

   it("is refused in a compiled function, whose replay would not do it", function()
      local grow = grain.compile(function(x)
         return x:resize_(3)
      end)
      assert.raises("a compiled function cannot resize a tensor", grow, grain.ones(2))
   end)
end)

describe("split, chunk and unbind", function()
   it("give views", function()
      local x = grain.zeros(2, 3)
      select(2, x:unbind(2)):fill_(1)
      select(2, x:chunk(2)):add_(2)
      assert.same({ { 0, 1, 0 }, { 2, 3, 2 } }, x:totable())
   end)

   it("give zero gradients for the pieces that go unused", function()
      local x = grain.ones(5, { requires_grad = true })
      local _, middle = x:split(2)
      middle:sum():backward()
      assert.same({ 0, 0, 1, 1, 0 }, x.grad:totable())
   end)

   it("take one gradient for thousands of pieces", function()
      local x = grain.ones(3000, 2, { requires_grad = true })
      grain.stack({ x:unbind() }):backward(x:detach() * 3)
      assert.close(grain.full({ 3000, 2 }, 3), x.grad)
   end)
end)

it("a rearrangement that changes nothing is still a copy", function()
   local x = grain.zeros(1, 1)
   local copies =
      { x:flip(1), x:roll(0), x:tile(1), x:pad({ 0, 0 }, "reflect"), x:repeat_interleave(1), x:diag() }
   for _, y in ipairs(copies) do
      y:fill_(1)
      assert.equal(0, x:item())
   end
end)

it("tril and triu clear what is not finite", function()
   assert.same({ { 1, 0 }, { 2, 3 } }, grain.tensor({ { 1, 0 / 0 }, { 2, 3 } }):tril():totable())
end)

it("linspace ends exactly where it is told to", function()
   local x = grain.linspace(0.1, 0.7, 50, { dtype = "float64" })
   assert.same({ 0.1, 0.7 }, { x:item(1), x:item(-1) })
end)

describe("a shape or index op", function()
   local function ids(...)
      return grain.tensor({ ... }, { dtype = "int64" })
   end
   local x = grain.zeros(2, 3)
   -- stylua: ignore
   refusals(it, {
      { "split: the sizes add up to 4, but axis 2 of shape 2x3 has 3", x, { 2, 2 }, 2 },
      { "split: a size must not be negative", x, { 3, -1 } },
      { "split: the sizes add up to 0", x, 0 },
      { "chunk: 'chunks' must be positive", x, 0 },
      { "unbind: a scalar has no axes", grain.tensor(1) },
      { "unbind: 10000 pieces are too many", grain.zeros(10000) },
      { "flip: axis 1 is given twice", x, 1, -2 },
      { "roll: each shift needs one axis", x, { 1, 1 }, 1 },
      { "tile: cannot repeat axis 2 of shape 2x3 -1 times", x, -1 },
      { "tile: cannot repeat axis 1", grain.zeros(2 ^ 40, 0), 2 ^ 40, 1 },
      { "repeat_interleave: 'repeats' must be a whole number", x, 1.5 },
      { "repeat_interleave: cannot repeat a slice -1 times", x, ids(1, -1), 1 },
      { "repeat_interleave: 'repeats' has shape 2, but there are 3 slices", x, ids(1, 1), 2 },
      { "pad: the padding must be a pair of numbers", x, { 1, 1, 1 } },
      { "pad: in this mode an axis of size 3 cannot be padded by 3", x, { 3, 0 }, "reflect" },
      { "pad: negative padding removes too much of axis 2", x, { -2, -2 } },
      { "pad: 'value' is only for mode \"constant\"", x, { 1, 1 }, "circular", 1 },
      { "tril: expected a matrix or a batch of them, not shape 3", x[1] },
      { "diag: expected a vector or a matrix", x:unsqueeze(1) },
      { "diagonal: axis 2 is given twice", x, 0, 2, -1 },
      { "movedim: each axis needs one destination", x, { 1, 2 }, 1 },
      { "scatter: index 3 at position 2 is outside 0..2", x, 2, ids({ 0 }, { 3 }), 1 },
      { "scatter: the indices point into an empty axis", grain.zeros(0), 1, ids(0), 1 },
      { "scatter_add: shape 2 does not broadcast to shape 3", x[1], 1, ids(0, 0, 0), ids(1, 1) },
      { "index_add: shape 2x3 does not broadcast to shape 1x3", x, 1, ids(0), x },
      { "masked_select: the mask must be bool", x, x },
      { "one_hot: index 3 at position 2 is outside 0..2", ids(0, 3), 3 },
      { "one_hot: an empty tensor needs 'num_classes'", ids() },
      { "eye: shape -1x-1 has a negative size", -1 },
      { "linspace: 'steps' must not be negative", 0, 1, -1 },
   })
end)
