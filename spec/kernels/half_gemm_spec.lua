local grain = require "grain"
local kernels = require "spec.support.kernels"

local random = math.random

--- Half a unit in the last place, as a share of the value.
local ROUNDING = { bfloat16 = 2 ^ -8, float16 = 2 ^ -11, float32 = 2 ^ -20 }

--- A batch of matrices in either layout, whose start and strides may be odd.
local function matrices(dtype, batch, rows, columns)
   local skip = random(0, 2)
   local x = random(2) == 1 and grain.randn(batch, rows, columns + skip):to(dtype)
      or grain.randn(batch, columns + skip, rows):to(dtype):transpose(2, 3)
   return x:narrow(3, 1 + skip, columns)
end

local function check(dtype, found, exact)
   assert.equal(dtype, found.dtype)
   assert.same(exact.shape, found.shape)
   assert.is_true((found:to("float64") - exact):abs():le(exact:abs() * ROUNDING[dtype] + 1e-4):all():item())
end

local function check_products(dtype, weights, m, k, n, scale)
   grain.set_threads(random(5))
   local a, b = matrices(dtype, 2, m, k), matrices(weights, random(2), k, n)
   a = scale and a * scale or a
   local bias = grain.randn(n):to(random(2) == 1 and dtype or weights)
   local exact = a:to("float64"):matmul(b:to("float64"))
   check(dtype, a:matmul(b), exact)
   check(dtype, grain.linear(a[1], b[1], bias), exact[1] + bias:to("float64"))
end

describe("a product with a half-precision matrix #kernels", function()
   kernels.seeded(18)

   for _, weights in ipairs({ "bfloat16", "float16" }) do
      for _, dtype in ipairs({ weights, "float32" }) do
         local name = ("of %s by %s "):format(dtype, weights)

         it(name .. "is a float32 sum, rounded once", function()
            for case = 1, 64 do
               local most = case % 8 == 0 and 300 or case % 2 == 0 and 70 or 6
               check_products(dtype, weights, random(most), random(most), random(most))
            end
         end)

         it(name .. "is that for a few rows, and for a depth of several blocks", function()
            for rows = 1, 18 do
               check_products(dtype, weights, math.ceil(rows / 2), random(32, 200), random(300))
            end
            check_products(dtype, weights, 3, 40, 4200)
            for _ = 1, 2 do
               check_products(dtype, weights, random(25, 60), random(2050, 2200), random(70, 90), 1 / 8)
            end
         end)
      end

      it("of depth 0 in " .. weights .. " is the bias", function()
         local like, bias = { dtype = weights }, grain.randn(5):to(weights)
         local y = grain.linear(grain.zeros({ 3, 0 }, like), grain.zeros({ 0, 5 }, like), bias)
         assert.close(bias:expand(3, 5), y, 0)
      end)

      it("in " .. weights .. " has the gradients of float64", function()
         for _, rows in ipairs({ 1, 30 }) do
            local x, w, g = grain.randn(rows, 70), grain.randn(45, 70):to(weights), grain.randn(rows, 45)
            x.requires_grad, w.requires_grad = true, true
            local dx, dw = grain.grad({ grain.linear(x, w:t()) }, { x, w }, { grad_outputs = { g } })
            check("float32", dx, g:to("float64"):matmul(w:to("float64")))
            check(weights, dw, g:to("float64"):t():matmul(x:to("float64")))
         end
      end)

      it("in " .. weights .. " keeps its bits when a plan fuses an add into it", function()
         local w = grain.randn(70, 70):to(weights):t()
         local function residual(x)
            return x + grain.linear(x, w)
         end
         local compiled = grain.compile(residual)
         for _, rows in ipairs({ 2, 2, 30, 30 }) do
            local x = grain.randn(rows, 70)
            assert.close(residual(x), compiled(x), 0)
         end
      end)
   end
end)
