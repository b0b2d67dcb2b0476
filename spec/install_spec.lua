-- scripts/test-install does the installing.

local grain = require "grain"
local system = require "spec.support.system"

describe("installing", function()
   it("has a rockspec of the library's version, which builds as the checkout's does", function()
      local function rockspec(version)
         local fields = {}
         setfenv(assert(loadfile(("grain-%s-1.rockspec"):format(version))), fields)()
         return fields
      end
      local released, current = rockspec(grain.version), rockspec("scm")
      current.version, current.source.tag = grain.version .. "-1", "v" .. grain.version
      assert.same(current, released)
   end)

   if select(2, system.run("command -v lua5.1")) ~= 0 then
      pending("under PUC Lua (needs lua5.1)")
      return
   end

   it("under PUC Lua, says in one line what to run", function()
      assert.equal(
         "grain needs LuaJIT: run your script with `grain` or `luajit`, not Lua 5.1\n",
         (system.run([[lua5.1 -e 'print((select(2, pcall(require, "grain"))))']]))
      )
   end)
end)
