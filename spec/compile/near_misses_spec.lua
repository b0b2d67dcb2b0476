-- Programs that miss, by one condition, what a pass may rewrite or what a replay may reuse.

local entries = require "grain.core.entries"
local grain = require "grain"
local same_as_eager = require "spec.support.same_as_eager"

local SIZE = 131 -- a square of this side is large enough for a chain

--- Each takes two square matrices.
local PROGRAMS = {
   ["a product plus a row that is strided, expanded or of another dtype"] = function(a, b)
      return a:matmul(b) + b[{ {}, 2 }],
         a:matmul(b) + b[{ 1, { 1, 1 } }]:expand(SIZE),
         a:matmul(b) + b[1]:to("float16")
   end,
   ["a product plus a column, a number or a transposed matrix"] = function(a, b)
      return a:matmul(b) + b[1]:unsqueeze(2), a:matmul(b) + 2, a:matmul(b) + b:t()
   end,
   ["a product that is transposed, reshaped or cut before a row is added"] = function(a, b)
      local tall = a:narrow(2, 1, 6):contiguous()
      return a:matmul(b):t() + b[1],
         a:matmul(tall):view(-1, 3) + b[{ 1, { 1, 3 } }],
         a:matmul(b):narrow(1, 1, 7) + b[1]
   end,
   ["a product whose addend changes before the sum"] = function(a, b)
      local addend = b * 2
      local product = a:matmul(b)
      addend[2] = 0
      return product + addend
   end,
   ["a last use of a temporary both as it lies and transposed or broadcast"] = function(a, b)
      local first, second, third = a * 2, b * 3, a * b
      return (first + first:t()):sum(1), (second - second[1]):sum(1), (third:t() * third):sum(1)
   end,
   ["a write in place over part of what an earlier step read"] = function(a, b)
      local x = a * 2
      local y = x:t() + b
      x:mul_(b)
      x:narrow(1, 2, SIZE - 1):add_(1)
      return y - x
   end,
}

describe("#kernels compile follows eager with", function()
   for name, program in entries(PROGRAMS) do
      it(name, function()
         same_as_eager(1, function(wrap, note)
            local step = wrap(program)
            for _ = 1, 2 do
               note(step(grain.randn(SIZE, SIZE), grain.randn(SIZE, SIZE)))
            end
         end)
      end)
   end

   it("a bad index or label in a step whose result nothing uses", function()
      for _, unused in ipairs({
         function(x, index)
            return x:index_select(1, index)
         end,
         function(x, index)
            return x:index_add(1, index, x)
         end,
         grain.cross_entropy,
         grain.nll_loss,
      }) do
         same_as_eager(1, function(wrap, note)
            local step = wrap(function(x, index)
               unused(x, index)
               return x + 1
            end)
            for last = 0, 2 do
               note((pcall(step, grain.ones(2, 2), grain.tensor({ 0, last }, { dtype = "int64" }))))
            end
         end)
      end
   end)

   it("arguments that come to overlap, whichever of them is written", function()
      for written = 1, 2 do
         same_as_eager(2, function(wrap, note)
            local step = wrap(function(...)
               select(written, ...):add_((select(3 - written, ...)))
            end)
            local x = grain.randn(40)
            step(grain.randn(39), grain.randn(39))
            step(x:narrow(1, 3 - written, 39), x:narrow(1, written, 39))
            note(x)
         end)
      end
   end)

   it("a write to what a graph has saved, be it an argument, a captured tensor or a gradient", function()
      same_as_eager(2, function(wrap, note)
         local given, captured, w = grain.ones(2), grain.ones(2), grain.parameter(grain.ones(2))
         local step = wrap(function(x)
            x:add_(1)
            captured:add_(1)
            w:sum():backward()
         end)
         for i = 1, 9 do
            step(given)
            local loss = (grain.parameter(grain.ones(2)) * ({ given, captured, w.grad })[i % 3 + 1]):sum()
            step(given)
            note((pcall(loss.backward, loss)))
         end
      end)
   end)

   it("gradients that it clears while the caller keeps them", function()
      same_as_eager(1, function(wrap, note)
         local w, kept = grain.parameter(grain.ones(3)), {}
         local step = wrap(function(x)
            w.grad = nil
            w:dot(x):backward()
         end)
         for i = 1, 4 do
            step(grain.randn(3))
            kept[i] = w.grad
         end
         note(unpack(kept))
      end)
   end)

   it("a table that gains or loses a key", function()
      same_as_eager(3, function(wrap, note)
         local config = { shift = 1 }
         local step = wrap(function(x)
            return x * (config.scale or 1) + (config.shift or 0)
         end)
         note(step(grain.ones(1)))
         config.scale = 2
         note(step(grain.ones(1)))
         config.shift = nil
         note(step(grain.ones(1)))
      end)
   end)

   it("another number of threads, which divides a deep product otherwise", function()
      local threads = grain.threads()
      finally(function()
         grain.set_threads(threads)
      end)
      same_as_eager(2, function(wrap, note)
         local step, a, b = wrap(grain.matmul), grain.randn(19, 5000), grain.randn(5000, 21)
         for _, count in ipairs({ 1, 3, 1, 3 }) do
            grain.set_threads(count)
            note(step(a, b))
         end
      end)
   end)
end)
