local system = require "spec.support.system"

describe("a module of grain's", function()
   it("can be required again after its loading failed", function()
      local code = [[
         package.preload["grain.optim.sgd"] = function() error("on purpose", 0) end
         print(pcall(require, "grain.optim"))
         package.preload["grain.optim.sgd"] = nil
         print(grain.optim.SGD ~= nil)]]
      assert.equal("false\ton purpose\ntrue\n", (system.run(system.lua(code))))
   end)

   it("is found beside a searcher that calls all the others", function()
      local code = [[
         local function searcher(name)
            for _, other in ipairs(package.loaders) do
               local found = other ~= searcher and other(name)
               if type(found) == "function" then return found end
            end
         end
         table.insert(package.loaders, 2, searcher)
         print(grain.optim.SGD ~= nil)]]
      assert.equal("true\n", (system.run(system.lua(code))))
   end)
end)
