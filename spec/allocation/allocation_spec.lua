local actions = require "spec.allocation.actions"
local entries = require "grain.core.entries"
local system = require "spec.support.system"

local function run(variables, script, name)
   local command = "%s luajit spec/allocation/%s.lua %s %s"
   return (system.run(command:format(variables, script, system.quote(name), system.folder())))
end

describe(
   "failing each allocation in turn gives a clean error or the right result, and no leak, in",
   function()
      local library

      lazy_setup(function()
         library = system.folder() .. "/refuse.so"
         local command = "cc -D_GNU_SOURCE -shared -fPIC spec/allocation/refuse.c -ldl -o " .. library
         assert.same({ "", 0 }, { system.run(command) })
      end)

      for name in entries(actions) do
         it(name, function()
            local output = run("LD_PRELOAD=" .. library, "trials", name)
            local allocations, errors = output:match("^(%d+) allocations, (%d+) errors\n$")
            assert.is_true(errors and tonumber(errors) >= allocations / 2 and errors ~= "0", output)
         end)
      end
   end
)

describe("under a cap on the #footprint, running out is an ordinary error in", function()
   for _, name in ipairs({ "training", "compiling", "saving and loading", "linear algebra" }) do
      it(name, function()
         assert.matches("^[1-9]%d* failures\n$", run("GRAIN_THREADS=2", "capped", name))
      end)
   end
end)

describe("under a cap on the #footprint, garbage and cached blocks make way for", function()
   -- Beside the garbage there is room for one more tensor like x, but not for two.
   local function after_garbage(code)
      local junk = "local x, junk = grain.ones(2 ^ 25), grain.empty(1.7e8) x:sum() junk = nil "
      return (system.run("ulimit -v 1000000; GRAIN_THREADS=1 " .. system.lua(junk .. code)))
   end

   it("an op that has drawn its random numbers", function()
      assert.equal("2\n", after_garbage("print(x:dropout(0.5):max():item())"))
   end)

   it("OpenBLAS", function()
      assert.equal(
         "8\n",
         after_garbage('x = grain.ones(8):to("float64") print(x:view(1, 8):matmul(x):item())')
      )
   end)
end)
