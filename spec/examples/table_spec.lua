local system = require "spec.support.system"

local function run(arguments)
   local command = "here=$PWD; cd %s && luajit $here/examples/table.lua %s"
   local output, status = system.run(command:format(system.folder(), arguments))
   assert.equal(0, status, output)
   return tonumber(output:match("validation accuracy for '.-': ([%d.]+)%%")), output
end

describe("examples/table.lua", function()
   it("learns from its own sample, which has text and missing cells", function()
      local accuracy, output = run("--epochs 10")
      assert.matches("colour +text .- missing", output)
      assert.is_true(accuracy > 90, output)
   end)

   it("learns from a given file, leaving out identifiers and rows without a class", function()
      local rows = { "id;class;x" }
      for i = 1, 200 do
         rows[i + 1] = ("n%d;%s;%d,5"):format(i, i % 10 == 0 and "NA" or i % 2, i % 2)
      end
      local accuracy, output =
         run(system.write(system.folder() .. "/t.csv", table.concat(rows, "\n")) .. " class")
      assert.matches("leaving out 'id'", output, 1, true)
      assert.equal(100, accuracy)
   end)
end)
