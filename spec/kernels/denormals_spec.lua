-- Denormal numbers are kept, and the host's floating-point mode neither matters nor changes.

local ffi = require "ffi"
local grain = require "grain"
local kernels = require "spec.support.kernels"

local TINY = { float32 = 2 ^ -140, float64 = 2 ^ -1060, bfloat16 = 2 ^ -130, float16 = 2 ^ -20 }

local function assert_all(expected, x)
   assert.same({ expected, expected }, { x:min():item(), x:max():item() })
end

describe("#kernels denormals", function()
   kernels.seeded(1)

   for dtype, tiny in pairs(TINY) do
      it("pass through elementwise ops, reductions and casts of " .. dtype .. " on every thread", function()
         grain.set_threads(3)
         local x = grain.full({ 2 ^ 15, 4 }, tiny, { dtype = dtype })
         assert_all(2 * tiny, x * 2)
         assert_all(tiny, x:relu():to("float64"))
         assert_all(4 * tiny, x:sum(2))
         assert_all(tiny, x:cumsum(2)[{ {}, 1 }])
         assert.is_true(x:gt(0):all():item())
      end)
   end

   it("come out of exp, sigmoid and softmax", function()
      local expected, x = math.exp(-92), grain.tensor({ -92, 0 })
      for _, y in ipairs({ x:exp(), x:sigmoid(), x:softmax(1), x:softplus() }) do
         assert.near(1, y[1]:item() / expected, 1e-4)
      end
   end)

   it("pass through float64 products and convolutions", function()
      local x = grain.full({ 1, 4, 4, 4 }, TINY.float64, { dtype = "float64" })
      assert_all(4 * TINY.float64, x:matmul(grain.ones_like(x)))
      assert_all(64 * TINY.float64, grain.conv2d(x, grain.ones_like(x)))
   end)

   it("pass through attention's values", function()
      local q = grain.zeros(1, 2, 4, 8)
      assert_all(TINY.float32, grain.scaled_dot_product_attention(q, q, q + TINY.float32))
   end)

   if ffi.arch == "x64" then
      it("do not depend on the host's mode, and leave it as it was", function()
         ffi.cdef("int fegetenv(uint32_t *); int fesetenv(const uint32_t *);")
         local MXCSR, FLUSH, ROUND_UP, FLAGS = 7, 0x8040, 0x4000, 0x3f
         local standard, hosts, after = ffi.new("uint32_t[8]"), ffi.new("uint32_t[8]"), ffi.new("uint32_t[8]")
         grain.set_threads(3)
         local x, w = grain.randn(300, 300), grain.randn(300, 300)
         local function run(input)
            return input * TINY.float32, input:matmul(w), input:to("float64"):exp():to("float32")
         end
         local compiled = grain.compile(run)
         local expected = { compiled(x) }
         ffi.C.fegetenv(standard)
         ffi.C.fegetenv(hosts)
         hosts[MXCSR] = bit.bor(hosts[MXCSR], FLUSH, ROUND_UP)
         ffi.C.fesetenv(hosts)
         local _, eager, replayed = pcall(function()
            return { run(x) }, { compiled(x) }
         end)
         ffi.C.fegetenv(after)
         ffi.C.fesetenv(standard)
         assert.equal(bit.bor(hosts[MXCSR], FLAGS), bit.bor(after[MXCSR], FLAGS))
         assert.close(expected, eager, 0)
         assert.close(expected, replayed, 0)
      end)
   end
end)
