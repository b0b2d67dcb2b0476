-- What a save does to the file that it replaces, and to the folder.

local grain = require "grain"
local system = require "spec.support.system"

for _, extension in ipairs({ "h5", "npz", "safetensors" }) do
   describe("saving over a file ." .. extension, function()
      local folder, name = nil, "x." .. extension
      local function save(number, path)
         grain.save({ x = grain.tensor(number) }, folder .. "/" .. (path or name))
      end
      local function saved()
         return grain.load(folder .. "/" .. name).x:item()
      end
      local function shell(command)
         return (system.run(("cd %s && %s"):format(folder, command)))
      end
      before_each(function()
         folder = system.folder()
         save(1)
      end)

      it("keeps its permissions, whatever the umask", function()
         for _, mode in ipairs({ "600", "666", "750" }) do
            shell(("chmod %s %s"):format(mode, name))
            save(2)
            assert.equal(mode .. "\n", shell("stat -c %a " .. name))
         end
      end)

      it("is refused if that is read-only", function()
         shell("chmod a-w " .. name)
         assert.raises(name .. ": it is read-only", save, 2)
         assert.same({ 1, { name } }, { saved(), system.list(folder) })
      end)

      it("goes through symbolic links, to a file that is yet to be made too", function()
         local first = "in/first." .. extension
         shell(("mkdir in && ln -s ../second %s && ln -s %s/%s second"):format(first, folder, name))
         save(2, first)
         assert.equal(2, saved())
         shell("rm " .. name)
         save(3, first)
         assert.same({ 3, "../second\n" }, { saved(), shell("readlink " .. first) })
         shell(("rm %s && ln -s second %s"):format(name, name))
         assert.raises("Too many levels of symbolic links", save, 4)
      end)

      it("clears away what a killed save left", function()
         -- Passing the limit on a file's size ends a process at once.
         local code = ("grain.save({ x = grain.ones(100000) }, %q)"):format(folder .. "/" .. name)
         system.run("ulimit -c 0; ulimit -f 100; " .. system.lua(code) .. " || true")
         assert.same({ 1, true }, { saved(), #system.list(folder) > 1 })
         save(2)
         assert.same({ name }, system.list(folder))
      end)
   end)
end
