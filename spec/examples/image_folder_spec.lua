local system = require "spec.support.system"

describe("examples/image_folder.lua", function()
   it("learns to tell three shapes apart from their JPEG files", function()
      local output, status =
         system.run(('cd %s && luajit "$OLDPWD/examples/image_folder.lua"'):format(system.folder()))
      assert.equal(0, status, output)
      assert.matches("450 images, 3 classes", output)
      assert.is_true(tonumber(output:match("validation accuracy: ([%d.]+)")) > 90, output)
      assert.matches("shapes/cross/1.jpg looks like: cross", output)
   end)
end)
