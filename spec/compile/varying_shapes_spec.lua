-- A compiled function whose shapes keep changing: how often it traces, and how much memory it holds.

local grain = require "grain"
local plans = require "grain.ffi.plans"
local printing = require "grain.core.printing"
local same_as_eager = require "spec.support.same_as_eager"
local small = require "spec.support.small_model"

local real_begin, real_note, traces, notes = plans.begin, printing.note, 0, {}

before_each(function()
   traces, notes = 0, {}
   plans.begin = function(...)
      traces = traces + 1
      return real_begin(...)
   end
   printing.note = function(format, ...)
      notes[#notes + 1] = format:format(...)
   end
end)

after_each(function()
   plans.begin, printing.note = real_begin, real_note
end)

local function live_bytes()
   require("grain.ffi.handles").collect()
   return grain.memory().live_bytes
end

--- Its arena is as large as its argument.
local function total(x)
   return x:cumsum(1):sum()
end

describe("a compiled function with varying shapes", function()
   it("stops tracing shapes that never come back, and says so once", function()
      local f = grain.compile(total)
      for length = 1, 400 do
         assert.equal(length * (length + 1) / 2, f(grain.ones(length)):item())
      end
      assert.equal(8, traces)
      assert.equal(1, #notes)
      assert.matches("mostly runs eagerly, because the shapes", notes[1])
   end)

   it("traces rarely when too many shapes come back", function()
      local f = grain.compile(total)
      for i = 1, 1000 do
         f(grain.ones(1 + i * 37 % 100))
      end
      assert.is_true(traces > 8 and traces <= 30, traces)
   end)

   it("comes to replay all of a dozen shapes", function()
      local f = grain.compile(total)
      for i = 1, 240 do
         f(grain.ones(1 + i % 12))
      end
      assert.equal(12, traces)
   end)

   it("trains as eager calls do, whether it replays, traces or does neither", function()
      same_as_eager(12, function(wrap, note)
         local model = small.network()
         local step = wrap(small.trainer(model, grain.optim.Adam(model)))
         for i = 1, 40 do
            note(step(small.batch(2 + i * 5 % 13)))
         end
         note(model:flat_parameters())
      end)
   end)

   it("without a plan, still returns new tensors and differentiates a compiled function inside", function()
      local inner, w = grain.compile(grain.mul), grain.tensor({ 3 }, { requires_grad = true })
      local outer = grain.compile(function(x)
         return { w, slope = grain.grad(inner(x, w):sum(), w) }
      end)
      for length = 1, 12 do
         inner(grain.ones(length), w)
         local results = outer(grain.ones(length))
         results[1]:detach():zero_()
         assert.same({ length, 3 }, { results.slope:item(), w:item() })
      end
   end)

   it("holds one arena, as large as its largest plan needs", function()
      local f, before, KB = grain.compile(total), live_bytes(), 1024
      for _, length in ipairs({ 16, 64, 32, 256, 48, 16, 64, 32, 256, 48 }) do
         assert.equal(length * 256, f(grain.eye(1, length * 256):flatten()):item())
      end
      assert.equal(5, traces)
      local held = live_bytes() - before
      assert.is_true(held >= 256 * KB and held < 300 * KB, held)
      assert.matches("arena 48.", tostring(f), 1, true)

      for i = 1, 1200 do
         f(grain.ones(1 + i % 16))
      end
      assert.is_true(live_bytes() - before < 16 * KB)
   end)
end)
