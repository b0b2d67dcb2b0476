-- What the op table's small rows cannot reach in the composite ops.

local grain = require "grain"

local function ids(list)
   return grain.tensor(list, { dtype = "int64" })
end

describe("a subscript with several tensors", function()
   local x = grain.arange(24):view(2, 3, 4)

   it("puts their shape in place of neighbouring axes, and otherwise first", function()
      assert.same({ { 3, 8 }, { 15, 20 } }, x[{ {}, ids({ 0, 2 }), ids({ 3, 0 }) }]:totable())
      assert.same({ { 15, 19, 23 } }, x[{ ids({ 1 }), {}, ids({ 3 }) }]:totable())
      assert.same({ { 15 }, { 19 }, { 23 } }, x[{ ids(1), {}, ids({ 3 }) }]:totable())
      assert.same({ 15, 20 }, x[{ 2, ids({ 0, 2 }), ids({ 3, 0 }) }]:totable())
   end)

   it("takes a mask of several axes before other entries", function()
      local mask = x:select(3, 1):remainder(16):eq(0)
      assert.same({ 1, 17 }, x[{ mask, 2 }]:totable())
      local y = x:clone()
      y[{ mask, ids({ 3, 0 }) }] = { -1, -2 }
      assert.same({ { 0, 0, 3 }, { 1, 1, 0 } }, y:lt(0):nonzero():totable())
   end)

   it("checks each index against its own axis, and then writes nothing", function()
      local y = x:clone()
      assert.raises("index 3", function()
         y[{ ids({ 0, 0 }), ids({ 1, 3 }) }] = 0
      end)
      assert.is_true(y:equal(x))
      assert.raises("do not broadcast together", function()
         return x[{ ids({ 0, 1 }), ids({ 0, 1, 2 }) }]
      end)
   end)
end)

describe("the composite ops:", function()
   it(
      "cdist of many float32 rows keeps close points apart, and equal ones at 0 with a gradient of 0",
      function()
         grain.seed(1)
         local points = grain.randn(30, 5) + 100
         points.requires_grad = true
         local exact = (points:to("float64"):unsqueeze(2) - points:to("float64")):norm(3)
         local found = points:cdist(points)
         assert.is_true(found:allclose(exact, { rtol = 1e-6, atol = 0 }))
         assert.close(grain.grad(exact:sum(), points), grain.grad(found:sum(), points), 1e-5)
      end
   )

   it("cdist does not take an infinite distance for 0", function()
      local far = grain.tensor({ { math.huge } }, { requires_grad = true })
      assert.is_true(far:cdist(-grain.ones(30, 1)):eq(math.huge):all():item())
   end)

   it("solve_triangular reads one triangle, in any layout, for many columns", function()
      local factor, x = grain.rand(2, 5, 5):tril() + grain.eye(5), grain.randn(2, 5, 300)
      local a = factor:masked_fill(factor:eq(0), 0 / 0)
      for _, same in ipairs({
         a,
         a:transpose(2, 3):contiguous():transpose(2, 3),
         grain.stack({ a, a }, 4):select(4, 1),
      }) do
         assert.close(x, grain.linalg.solve_triangular(same, factor:matmul(x), false), 1e-5)
      end
   end)

   it("pad gives a long axis the ends that it gives a short one", function()
      for mode, ends in pairs({
         reflect = { 2, 1, 0, 4999, 4998 },
         replicate = { 0, 0, 0, 4999, 4999 },
         circular = { 4998, 4999, 0, 4999, 0 },
      }) do
         assert.same(ends, grain.arange(5000):pad({ 2, 1 }, mode)[ids({ 0, 1, 2, 5001, 5002 })]:totable())
      end
   end)

   it("cdist joins its chunks in order", function()
      local a, b = grain.arange(3):view(3, 1) * 10, grain.ones(1, 1):expand(2 ^ 19 + 1, 1)
      assert.same({ 1, 9, 19 }, a:cdist(b, 1):select(2, -1):totable())
   end)

   it("matrix_exp turns by a large angle and by a small one in one batch, compiled too", function()
      local angles = grain.tensor({ 100, 0.01 }, { dtype = "float64" })
      local generators = angles:view(2, 1, 1) * grain.tensor({ { 0, -1 }, { 1, 0 } })
      local expected =
         grain.stack({ angles:cos(), -angles:sin(), angles:sin(), angles:cos() }, 2):view(2, 2, 2)
      local compiled = grain.compile(function(a)
         return grain.linalg.matrix_exp(a)
      end)
      compiled(generators / 1000)
      assert.close(expected, compiled(generators), 1e-12)
      assert.close(expected, grain.linalg.matrix_exp(generators), 1e-12)
      assert.is_true(grain.linalg.matrix_exp(generators[1] / 0):isnan():all():item())
   end)

   it("refuse what would give a wrong result", function()
      local x = grain.ones(3)
      assert.raises("at most the source's size", grain.masked_scatter, x, x:gt(0), grain.ones(2))
      assert.raises("singular", grain.linalg.lu_factor, grain.ones(2, 2))
      assert.raises(
         "pivots must be from 1",
         grain.linalg.lu_solve,
         grain.eye(3),
         ids({ 0, 1, 2 }),
         x:view(3, 1)
      )
      assert.raises("'q' must be from 0 to 1", grain.quantile, x, 50)
   end)

   it("finfo and iinfo give the limits that the dtypes have", function()
      for _, dtype in ipairs({ "float16", "bfloat16", "float32", "float64" }) do
         local info = grain.finfo(dtype)
         local function rounded(value)
            return grain.tensor(value, { dtype = dtype }):item()
         end
         assert.same({ info.max, math.huge }, { rounded(info.max), rounded(info.max * (1 + info.eps)) })
         assert.same({ 1 + info.eps, 1 }, { rounded(1 + info.eps), rounded(1 + info.eps / 2) })
         assert.same(
            { info.tiny * info.eps, 0 },
            { rounded(info.tiny * info.eps), rounded(info.tiny * info.eps / 2) }
         )
         assert.equal(info.min, grain.tensor(-math.huge, { dtype = dtype }):nan_to_num():item())
      end
      assert.same({ bits = 16, min = -32768, max = 32767 }, grain.iinfo("int16"))
      assert.same({ bits = 8, min = 0, max = 255 }, grain.iinfo("uint8"))
      assert.is_true(ids(grain.iinfo("int64").max):gt(2 ^ 62):item())
   end)
end)
