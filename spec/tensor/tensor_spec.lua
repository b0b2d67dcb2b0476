local grain = require "grain"

describe("a tensor", function()
   it("comes from nested tables and goes back, in every dtype", function()
      for dtype in ("uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"):gmatch("%S+") do
         local x = grain.tensor({ { 1, 2, 3 }, { 4, 5, 100 } }, { dtype = dtype })
         assert.same(
            { { 2, 3 }, 2, dtype, "cpu", 6, 3 },
            { x.shape, x.ndim, x.dtype, x.device, x:numel(), x:size(-1) }
         )
         assert.same({ { 1, 2, 3 }, { 4, 5, 100 } }, x:totable())
      end
      assert.same({ true, false }, grain.tensor({ true, false }):totable())
      assert.same(
         { {}, { 0 }, { 2, 0 } },
         { grain.tensor(3).shape, grain.tensor({}).shape, grain.tensor({ {}, {} }).shape }
      )
      assert.equal(false, grain.tensor(false):item())
      assert.equal("c", ({ "a", "b", "c" })[grain.tensor({ 1, 2, 9 }):argmax():position()])
   end)

   it("rounds halves to the nearest, ties to even", function()
      local values = { 2049, 2051, 65519, 65520, 2 ^ -24, 2 ^ -25, 3 * 2 ^ -25, -1 / 0, 0 / 0 }
      assert.close(
         { 2048, 2052, 65504, 1 / 0, 2 ^ -24, 0, 2 ^ -23, -1 / 0, 0 / 0 },
         grain.tensor(values):to("float16"),
         0
      )
      assert.close({ 256, 260, 1 / 0 }, grain.tensor({ 257, 259, 3.4e38 }):to("bfloat16"), 0)
   end)

   it("promotes as PyTorch does, with whole numbers as integers", function()
      local function of(dtype, shape)
         return grain.ones(shape or { 2 }, { dtype = dtype })
      end
      for expected, result in pairs({
         int16 = of("uint8") + of("int8"),
         float16 = of("int64") * of("float16"),
         float32 = of("float16") + of("bfloat16"),
         bfloat16 = of("bfloat16") * of("float64", {}),
         float64 = of("int32") * of("float64", {}),
         int8 = of("int8") * 3,
         int64 = of("bool") + 1,
         bool = of("int8"):gt(0.5),
      }) do
         assert.equal(expected, result.dtype)
      end
      assert.same({ "float32", "float32" }, { (of("int64") * 0.5).dtype, (of("int64") / 1).dtype })
      assert.equal(2, (grain.tensor(2 ^ 53, { dtype = "int64" }) + 1 + 1 - 2 ^ 53):item())
      local wide = grain.tensor({ 2 ^ 53, 2 ^ 53 }, { dtype = "int64" }) + grain.arange(2)
      assert.equal(2 ^ 53, wide:item(1))
      assert.raises("would round an int64", wide.item, wide, 2)
      assert.raises("would round an int64", wide.totable, wide)
   end)

   it("has operators, with a number on either side", function()
      local x = grain.tensor({ 1, -2 })
      assert.close(
         { { 3, 0 }, { 0, 3 }, { 2, -4 }, { 4, -2 }, { 1, 4 }, { 2, 0.25 }, { 1, 1 }, { -1, 2 } },
         { x + 2, 1 - x, 2 * x, 4 / x, x ^ 2, 2 ^ x, x % 3, -x }
      )
      assert.is_false(x == x:clone())
      assert.raises("a:lt(b)", function()
         return x < x
      end)
   end)

   it("is subscripted from 1, with inclusive ranges, by views", function()
      local x = grain.arange(12):view(3, 4)
      assert.same({ 4, 5, 6, 7 }, x[2]:totable())
      assert.same({ 3, 7 }, x[{ { 1, 2 }, -1 }]:totable())
      assert.same({ 0, 4 }, x[{ { 3, 2 } }].shape)
      assert.equal(6, x:item(2, 3))
      x[2][3] = 60
      x[{ {}, 1 }] = { -1, -2, -3 }
      x[x:eq(11)] = 0
      x[{ 1, grain.tensor({ 1, 3 }) }] = 9
      assert.same({ { -1, 9, 2, 9 }, { -2, 5, 60, 7 }, { -3, 9, 10, 0 } }, x:totable())
   end)

   it("shares storage through view only when the strides allow", function()
      local x = grain.zeros(2, 3)
      x:view(3, 2):fill_(1)
      x:t():view(6):fill_(2)
      assert.equal(6, x:sum():item())
   end)

   it("copies rightly between overlapping views, and refuses to write into an expanded one", function()
      local x, square = grain.arange(5), grain.arange(4):view(2, 2)
      x[{ { 2, 5 } }] = x[{ { 1, 4 } }]
      square:add_(square:t())
      assert.same({ { 0, 0, 1, 2, 3 }, { { 0, 3 }, { 3, 6 } } }, { x:totable(), square:totable() })
      assert.raises("elements share memory", grain.add_, grain.zeros(1):expand(3), 1)
   end)

   it("prints aligned, with the middle of a large one left out", function()
      assert.equal(
         "[[  1.5000   -2.0000]\n [100.0000       nan]]\n(2x2 float32 on cpu)",
         tostring(grain.tensor({ { 1.5, -2 }, { 100, 0 / 0 } }))
      )
      assert.equal(
         "[   0     1     2  ...  1997  1998  1999]  (2000 int64 on cpu)",
         tostring(grain.arange(2000))
      )
      assert.equal(
         "2  (scalar float32 on cpu, requires_grad)",
         tostring(grain.tensor(2, { requires_grad = true }))
      )
      assert.equal("[ true  false]  (2 bool on cpu)", tostring(grain.tensor({ true, false })))
      assert.equal("[]  (0x3 float32 on cpu)", tostring(grain.zeros(0, 3)))
   end)
end)

describe("an error", function()
   local x = grain.zeros(2, 3)

   it("is raised at the caller's line", function()
      local function fail()
         return (x + x:t()):sum()
      end
      local line = debug.getinfo(fail, "S").linedefined + 1
      assert.raises(("tensor_spec.lua:%d: add: shapes 2x3 and 3x2 do not broadcast"):format(line), fail)
   end)

   for text, fn in pairs({
      ["there is no position 0: positions count from 1"] = function()
         return x[0]
      end,
      ["position 3 is out of range for axis 1 of shape 2x3"] = function()
         return x[3]
      end,
      ["sum: axis 3 is out of range for a tensor of 2 axes"] = function()
         x:sum(3)
      end,
      ["unknown option 'keepdims' (did you mean 'keepdim'?)"] = function()
         x:sum(1, { keepdims = true })
      end,
      ["unknown option 'dim' (did you mean 'axis'?)"] = function()
         x:sum({ dim = 1 })
      end,
      ['unknown dtype "flaot32" (did you mean "float32"?)'] = function()
         x:to("flaot32")
      end,
      ["unknown field 'require_grad' (did you mean 'requires_grad'?)"] = function()
         x.require_grad = true
      end,
      ["matmul: shape 2x3 has 3 columns but shape 2x3 has 2 rows"] = function()
         x:matmul(x)
      end,
      ["view: the 6 elements of shape 2x3 do not fit shape 4x-1"] = function()
         x:view(4, -1)
      end,
      ["'b' must be a tensor or a number, not a string"] = function()
         x:mul("2")
      end,
      ["expected a list of 2 at [2], but got one of 1"] = function()
         grain.tensor({ { 1, 2 }, { 3 } })
      end,
      ["or a tensor; but got nil"] = function()
         return x[{ 1, nil, 2 }]
      end,
      ["uint8 cannot hold 300"] = function()
         grain.tensor({ 300 }, { dtype = "uint8" })
      end,
      ["zeros: shape 2x-1 has a negative size"] = function()
         grain.zeros(2, -1)
      end,
      ["is too large"] = function()
         grain.zeros(2 ^ 40, 2 ^ 40)
      end,
      ["out of memory"] = function()
         grain.zeros(2 ^ 50)
      end,
      ["item: a tensor of shape 2x3 is not one number"] = function()
         x:item()
      end,
      ["a float32 result cannot be stored in place in a tensor of int64"] = function()
         grain.arange(2):mul_(0.5)
      end,
      ["embedding: index 7 at position 2 is outside 0..1"] = function()
         grain.embedding(grain.tensor({ 0, 7 }), x)
      end,
      ["0.5 at position 1 cannot be a label or an index"] = function()
         grain.cross_entropy(x, grain.tensor({ 0.5, 1 }))
      end,
      ["say which axis of shape 1x2x3 holds the classes"] = function()
         grain.cross_entropy(x:unsqueeze(1), x)
      end,
      ["the prediction has shape 2x3 but the target has shape 3"] = function()
         grain.mse_loss(x, x[1])
      end,
   }) do
      it("says: " .. text, function()
         assert.raises(text, fn)
         assert.equal(0, x:sum():item())
      end)
   end
end)

describe("in a hot loop", function()
   it("the properties of two tensors stay apart", function()
      local x, y, wrong = grain.ones(2), grain.ones(3, 1), 0
      for _ = 1, 3000 do
         wrong = x:numel() == y:numel() and wrong + 1 or wrong
      end
      for _ = 1, 3000 do
         wrong = (x:size(1) == y:size(1) or x.ndim == y.ndim) and wrong + 1 or wrong
      end
      assert.equal(0, wrong)
   end)
end)
