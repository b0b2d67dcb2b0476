-- Wherever an interruption lands, an op either fails as interrupted or does all of its work.

local system = require "spec.support.system"

-- `sweep(fn)` calls fn with a timer that interrupts it after ever longer delays, until it gets through.
local PRELUDE = [[
   local ffi, C = require "ffi", require "grain.ffi.library"
   ffi.cdef "void *signal(int, void *); unsigned ualarm(unsigned, unsigned);"
   ffi.C.signal(14, ffi.cast("void *", C.gr_interrupt))
   local function sweep(fn, check)
      local delay = 10
      repeat
         ffi.C.ualarm(delay, 0)
         local ok, result = pcall(fn)
         local spared = ffi.C.ualarm(0, 0) > 0
         C.gr_take_interrupt()
         assert(ok or result:find("interrupted$"), result)
         check(ok and result)
         delay = delay * 1.5
      until spared or delay > 900000
      print("done")
   end
]]

local function run(code)
   assert.same({ "done\n", 0 }, { system.run(system.lua(PRELUDE .. code)) })
end

describe("an interruption", function()
   it("never leaves a product half computed", function()
      run(
         [[
         local x = grain.ones(700, 700)
         sweep(function() return x:matmul(x) end, function(y) assert(not y or y:eq(700):all():item()) end)]]
      )
   end)

   it("never leaves an update that is made of many ops half applied", function()
      run(
         [[
         local params = {}
         for i = 1, 12 do
            params[i] = grain.parameter(grain.ones(20000, { dtype = "float64" }))
            params[i]:sum():backward()
         end
         local optimizer = grain.optim.Adam(params)
         sweep(function() optimizer:step() end, function() assert(grain.equal(params[1], params[12])) end)]]
      )
   end)

   it("is not taken for a fault of a checked plan", function()
      run(
         [[
         local x = grain.ones(300, 300)
         local cube = grain.compile(function(a) return a:matmul(a):matmul(a) end, { check = true })
         cube(x)
         sweep(function() return cube(x) end, function(y) assert(not y or y:eq(90000):all():item()) end)]]
      )
   end)
end)
