local grain = require "grain"

local function leaf(values)
   return grain.tensor(values, { requires_grad = true })
end

describe("custom_op", function()
   local cube = grain.custom_op({
      name = "cube",
      forward = function(ctx, x)
         ctx:save(x)
         return x ^ 3
      end,
      backward = function(ctx, gy)
         return 3 * ctx:saved() ^ 2 * gy
      end,
   })

   it("joins the graph among other ops, in a hot loop too", function()
      local x = leaf({ 1, 2 })
      for _ = 1, 300 do
         x.grad = nil
         cube(cube(x) * 0.5):sum():backward()
      end
      assert.close({ 9 / 8, 9 / 8 * 256 }, x.grad)
   end)

   it("may change its gradient in place, which another branch shares", function()
      local reverse = grain.custom_op({
         name = "reverse",
         forward = function(_, x)
            return x
         end,
         backward = function(_, gy)
            return gy:neg_()
         end,
      })
      local x = leaf({ 1, 2 })
      local total = (reverse(x) + x):dot(grain.tensor({ 3, 4 }))
      assert.close({ 0, 0 }, grain.grad(total, x))
   end)

   it("differentiates twice, through a saved input or a saved output", function()
      local exp = grain.custom_op({
         name = "exp",
         forward = function(ctx, x)
            local y = x:exp()
            ctx:save(y)
            return y
         end,
         backward = function(ctx, gy)
            return ctx:saved() * gy
         end,
      })
      for op, expected in pairs({ [cube] = 12, [exp] = math.exp(2) }) do
         local x = leaf(2)
         assert.close(expected, grain.grad(grain.grad(op(x), x, { create_graph = true }), x))
      end
   end)

   it("takes other arguments, gives several results, and fills in unused gradients", function()
      local fork = grain.custom_op({
         name = "fork",
         forward = function(ctx, factor, x)
            ctx.factor = factor
            return x * factor, "middle", x + 1
         end,
         backward = function(ctx, first, second)
            return nil, first * ctx.factor + second
         end,
      })
      local x = leaf({ 1, 2 })
      local scaled, word = fork(5, x)
      scaled:sum():backward()
      assert.equal("middle", word)
      assert.close({ 5, 5 }, x.grad)
   end)

   it("may run backward inside its backward", function()
      local recomputed = grain.custom_op({
         name = "recomputed",
         forward = function(ctx, x)
            ctx:save(x)
            return cube(x)
         end,
         backward = function(ctx, gy)
            local x = ctx:saved():detach()
            x.requires_grad = true
            return grain.grad(grain.enable_grad(cube, x), x, { grad_outputs = gy })
         end,
      })
      local x = leaf(2)
      recomputed(x):backward()
      assert.close(12, x.grad)
   end)

   it("refuses a table with a tensor that would get no gradient", function()
      local first = grain.custom_op({
         name = "first",
         forward = function(_, list)
            return list[1] * 1
         end,
         backward = function() end,
      })
      assert.raises("first: argument 1 is a table with a tensor that requires", first, { leaf(2) })
      assert.close(2, first({ leaf(2):detach() }))
      assert.close(2, grain.no_grad(first, { leaf(2) }))
   end)

   it("refuses gradients that are shifted past an argument that is no tensor", function()
      local function gradient_of_x(factor, y, answer)
         local x = leaf(2)
         grain
            .custom_op({
               name = "scaled",
               forward = function(_, k, a, b)
                  return a * b * k
               end,
               backward = function(_, g)
                  return answer(g * x * y, g * y * factor, g * x * factor)
               end,
            })(factor, x, y)
            :backward()
         return x.grad
      end
      local message =
         "scaled: backward returned a gradient for argument 1, which is not a tensor, and none for "
      for _, y in ipairs({ leaf(3), grain.tensor(3) }) do
         assert.raises(message .. "argument 3", gradient_of_x, 5, y, function(_, gx, gy)
            return gx, gy
         end)
      end
      assert.raises(message .. "argument 2", gradient_of_x, 5, leaf(3), function(_, gx, gy)
         return gx, nil, gy
      end)
      -- An op may take either a number or a tensor as its factor.
      for _, factor in ipairs({ 5, leaf(5) }) do
         assert.close(
            15,
            gradient_of_x(factor, grain.tensor(3), function(gk, gx)
               return gk, gx, nil
            end)
         )
      end
   end)

   it("names a wrong gradient, passes on an error, and notices a changed value", function()
      local function with_backward(backward)
         local y = grain.custom_op({
            name = "odd",
            forward = function(_, x)
               return x:sum()
            end,
            backward = backward,
         })(leaf({ 1, 2 }))
         y:backward()
      end
      assert.raises(
         "odd: backward returned shape 3 for argument 1, which has shape 2",
         with_backward,
         function()
            return grain.ones(3)
         end
      )
      assert.raises("on purpose", with_backward, function()
         error("on purpose")
      end)
      assert.is_true((leaf(1) * 2).requires_grad)
      local x = leaf(2) * 1
      local y = cube(x)
      x:add_(1)
      assert.raises("changed in place", y.backward, y)
   end)

   it(
      "treats a returned input as a view, refuses a stale one, and keeps its context through a scope",
      function()
         local masked = grain.custom_op({
            name = "masked",
            forward = function(ctx, x)
               ctx.mask = x:gt(1)
               return x
            end,
            backward = function(ctx, gy)
               return gy * ctx.mask
            end,
         })
         local x = leaf({ 1, 2 })
         assert.raises("through a view", grain.mul_, masked(x), 3)
         grain.scope(masked, x):sum():backward()
         assert.close({ 0, 1 }, x.grad)
         local base = x * 1
         local view = base[1]
         base:mul_(3)
         assert.raises("taken before its base was changed", masked, view)
         assert.matches("^3 ", tostring(view))
      end
   )

   it("lets go of what it saved", function()
      local function live()
         require("grain.ffi.handles").collect()
         return grain.memory().live_bytes
      end
      local x, before = grain.ones({ 10000 }, { requires_grad = true }), live()
      for _ = 1, 200 do
         cube(x * 2)
      end
      assert.is_true(live() - before < 200000)
   end)
end)

describe("detect_anomaly", function()
   it("names the first op to give a NaN, and ends with the call", function()
      local x = grain.tensor({ -1, 4 })
      assert.raises("sqrt: the result holds a NaN, but no input does", grain.detect_anomaly, function()
         return (x * 2):sqrt():exp()
      end)
      assert.close({ 0 / 0, 2 }, x:sqrt())
   end)

   it("names the first gradient to give one", function()
      local x = leaf({ 0, 4 })
      grain.set_detect_anomaly(true)
      finally(function()
         grain.set_detect_anomaly(false)
      end)
      local y = (x:sqrt() * 0):sum()
      assert.raises("the gradient of sqrt: the result holds a NaN", y.backward, y)
   end)
end)
