local system = require "spec.support.system"

describe("a module of grain's", function()
   it("can be required again after its loading failed", function()
      local code = [[
         package.preload["grain.optim.sgd"] = function() error("on purpose", 0) end
         print(pcall(function() return grain.optim end))
         package.preload["grain.optim.sgd"] = nil
         print(grain.optim.SGD ~= nil)]]
      assert.equal("false\ton purpose\ntrue\n", (system.run(system.lua(code))))
   end)

   it("is loaded by lazy_require wherever a function loads it", function()
      local found = {}
      -- A method may have that name too, so no colon may come before it.
      local search = [[grep -rnE '^ +(.*[^:])?\<require(\(| ")' lua --include=*.lua]]
      for line in system.run(search):gmatch("[^\n]+") do
         local is_at_load = line:find(':   require "[%w_.]+",?$') or line:find("^lua/grain/cli/command.lua")
         local is_exempt = line:find("declarations") or line:find("jit.util") or line:find("topics.lua")
         found[#found + 1] = not (is_at_load or is_exempt) and line or nil
      end
      assert.same({}, found)
   end)
end)
