-- Fourier transforms at lengths that reach each method, against the definition.

local grain = require "grain"

local fft, device = grain.fft, os.getenv("GRAIN_TEST_DEVICE") or "cpu"
local EXACT = { dtype = "float64" }

--- The sum of z[j] exp(-2 pi i j k / n), for each row of z.
local function by_definition(z)
   local n = z:size(2)
   local angles = (grain.arange(n):outer(grain.arange(n)) % n):to("float64") * (2 * math.pi / n)
   local re, im, cos, sin = z:real(), z:imag(), angles:cos(), angles:sin()
   return grain.complex(re:matmul(cos) + im:matmul(sin), im:matmul(cos) - re:matmul(sin))
end

local function assert_near(expected, found, tolerance)
   assert.same(expected.shape, found.shape)
   assert.is_true((found:to("cpu") - expected):norm():item() <= tolerance * expected:norm():item())
end

describe("grain.fft", function()
   -- A matrix, the library, two factors, a prime, and a prime factor; with odd and even lengths.
   for _, n in ipairs({ 1, 2, 7, 60, 75, 77, 67, 134 }) do
      it(("transforms rows of %d, and back"):format(n), function()
         grain.seed(n)
         local z = grain.randn({ 3, n, 2 }, EXACT)
         local spectrum = by_definition(z)
         local half = by_definition(z:real():complex(0)):narrow(2, 1, math.floor(n / 2) + 1)
         for dtype, tolerance in pairs({ float32 = 1e-6, float64 = 1e-14 }) do
            assert_near(spectrum, fft.fft(z:to(dtype, device)), tolerance)
            assert_near(z, fft.ifft(spectrum:to(dtype, device)), tolerance)
            assert_near(half, fft.rfft(z:real():to(dtype, device)), tolerance)
            assert_near(z:real(), fft.irfft(half:to(dtype, device), n), tolerance)
         end
      end)
   end

   it("leaves its input alone, wherever in memory that starts, and replays from a plan", function()
      local spectrum = grain.tensor({ 9, 4, 5, 0, 2, 0, 7 }, { device = device }):narrow(1, 2, 6):view(3, 2)
      local inverse = grain.compile(function(z)
         return fft.irfft(z)
      end)
      for _ = 1, 4 do
         assert.close({ 1, 0, 1, 2 }, inverse(spectrum), 1e-6)
      end
      assert.same({ { 4, 5 }, { 0, 2 }, { 0, 7 } }, spectrum:totable())
   end)

   it("gives the same rows on any number of threads", function()
      local before, x = grain.threads(), grain.randn(101, 80)
      finally(function()
         grain.set_threads(before)
      end)
      grain.set_threads(1)
      local alone = fft.rfft(x)
      grain.set_threads(3)
      assert.is_true(fft.rfft(x):equal(alone))
   end)

   it("gives no gradient to the imaginary parts that irfft ignores", function()
      local z = grain.ones({ 2, 2 }, { dtype = "float64", requires_grad = true })
      local found = grain.grad(fft.irfft(z), z, { grad_outputs = grain.tensor({ math.huge, 1 }) })
      assert.same({ 0, 0 }, found:imag():totable())
   end)

   it("says what is wrong with its arguments", function()
      local x = grain.ones(8)
      assert.raises("grain.complex(x, 0) makes one", fft.fft, x)
      assert.raises("length must be from 1", fft.rfft, x, 0)
      assert.raises("too few axes", fft.rfft2, x)
      assert.raises("must be a vector of length 4", grain.stft, x, 4, 2, 4, grain.ones(3))
      assert.raises("must cover every sample", grain.istft, x:stft(4, 4), 4, 4, 4, grain.hann_window(4))
   end)
end)
