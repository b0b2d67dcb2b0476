-- The reductions on inputs too long or too awkward for the op table, and their errors.

local grain = require "grain"
local refusals = require "spec.support.refusals"

local function gradient(op, values, ...)
   local x = grain.tensor(values, { requires_grad = true })
   return grain.grad(op(x, ...):sum(), { x }):totable()
end

describe("#kernels sort and topk", function()
   it("agree with a stable sort in Lua, on long lines full of ties", function()
      grain.seed(1)
      local x = grain.randint(-200, 200, { 1500, 3 }):to("float32")
      for column = 1, 3 do
         local values, order = x[{ {}, column }]:totable(), grain.arange(1500):totable()
         table.sort(order, function(i, j)
            return values[i + 1] > values[j + 1] or (values[i + 1] == values[j + 1] and i < j)
         end)
         assert.same(order, x:argsort(1, true)[{ {}, column }]:totable())
         for _, k in ipairs({ 0, 1, 17, 749, 1500 }) do
            assert.same({ unpack(order, 1, k) }, select(2, x:topk(k, 1))[{ {}, column }]:totable())
         end
      end
   end)

   it("tell apart integers that a double cannot, but not the two zeros", function()
      local large = grain.full({ 3 }, 2 ^ 60, { dtype = "int64" }) - grain.arange(3)
      assert.same({ 2, 1, 0 }, large:argsort():totable())
      assert.same({ 0, 1, 2 }, (grain.tensor({ 1, -1, 1 }) * 0):argsort():totable())
   end)
end)

describe("#kernels cumsum", function()
   it("does not stall in float32", function()
      local x = grain.ones(101)
      x[1] = 2 ^ 24
      assert.equal(2 ^ 24 + 100, x:cumsum(1):item(-1))
   end)

   it("serves rows wider than a tile", function()
      local x = grain.arange(600):expand(2, 3, 600)
      assert.close(x * grain.arange(1, 4):view(3, 1), x:cumsum(2), 0)
   end)
end)

it("var does not cancel far from zero", function()
   assert.close(1, (grain.tensor({ 1, 2, 3 }) + 1e6):var())
end)

it("the gradient of a norm at zero is zero", function()
   for _, p in ipairs({ 0, 0.5, 1, 2, 3, math.huge }) do
      assert.close({ 0, 0 }, gradient(grain.norm, { 0, 0 }, { p = p }), 0)
   end
end)

it("logsumexp gives a masked row a zero gradient", function()
   local values = { { 0, 0 }, { -math.huge, -math.huge } }
   assert.close({ { 0.5, 0.5 }, { 0, 0 } }, gradient(grain.logsumexp, values, 2))
end)

it("bincount passes gradients to its weights", function()
   local function scaled(weights)
      return grain.bincount(grain.tensor({ 2, 0, 2 }), weights) * grain.tensor({ 5, 6, 7 })
   end
   assert.same({ 7, 5, 7 }, gradient(scaled, { 1, 1, 1 }))
end)

it("the median of all shares its gradient among equals, and one along an axis does not", function()
   assert.same({ 0, 0.5, 0.5, 0 }, gradient(grain.median, { 1, 2, 2, 3 }))
   assert.same({ 0, 1, 0, 0 }, gradient(grain.median, { 1, 2, 2, 3 }, 1))
end)

it("the 0-norm counts a NaN", function()
   assert.equal(2, grain.tensor({ 0, 0 / 0, -3 }):norm({ p = 0 }):item())
end)

describe("a reduction", function()
   local x, nan = grain.zeros(2, 3), grain.tensor({ 1, 0 / 0 })
   -- stylua: ignore
   refusals(it, {
      { "topk: cannot take 4 elements from axis 2 of shape 2x3", x, 4 },
      { "topk: cannot take -1 elements", x, -1 },
      { "sort: axis 3 is out of range", x, 3 },
      { "median: there is nothing to choose from", grain.zeros(0) },
      { "cumsum: argument 'axis' is missing", x },
      { "norm: 'p' must not be NaN", x, { p = 0 / 0 } },
      { "var: axis 1 is given twice", x, { 1, 1 } },
      { "bincount: index -1 at position 1 is outside 0..0", grain.tensor({ -1 }) },
      { "bincount: 0.5 at position 1 cannot be a label or an index", grain.tensor({ 0.5 }) },
      { "bincount: the input must be a vector", x },
      { "bincount: the weights have shape 2 but the input has shape 3", x[1], nan },
      { "histogram: the input must be finite, but holds NaN at position 2", nan },
      { "histogram: 'bins' must be a whole number from 1, not 0", x, 0 },
      { "histogram: 'range' must be two numbers, the lower first", x, { range = { 1, 0 } } },
      { "histogram: the range 0 to inf is not finite", x, { range = { 0, math.huge } } },
      { "histogram: the edges must be a vector of two or more", x, x },
      { "histc: 'min', 1, must not be above 'max', 0", x, 3, 1, 0 },
   })
end)
