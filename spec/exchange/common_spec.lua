local grain = require "grain"
local support = require "spec.exchange.support"
local system = require "spec.support.system"

for _, extension in ipairs({ "safetensors", "npz" }) do
   describe("a table saved as " .. extension, function()
      local path = support.scratch("table." .. extension)

      it("keeps every dtype, views and any name", function()
         local named, expected = grain.load(support.fixture("dtypes.npz")), support.every_dtype()
         named['a/b."é".npy'] = grain.parameter(grain.arange(0, 6):view(2, 3) / 1):narrow(2, 2, 2):t()
         expected['a/b."é".npy'] = { "float32", { 2, 2 }, { 1, 4, 2, 5 } }
         grain.save(named, path)
         assert.same(expected, support.contents(grain.load(path)))
      end)

      it("may be empty", function()
         grain.save({}, path)
         assert.same({}, grain.load(path))
      end)

      it("must be flat, with only tensors", function()
         local x = grain.ones(1)
         assert.raises("not 3 (at 'epoch'); save it as .h5", grain.save, { x = x, epoch = 3 }, path)
         assert.raises("not a table (at 'inner')", grain.save, { inner = { x = x } }, path)
         assert.raises("not the key 1", grain.save, { x }, path)
         assert.raises("not a tensor by itself", grain.save, x, path)
      end)
   end)
end

describe("a save that cannot fit", function()
   local vast = grain.ones(1, 1):expand(2 ^ 25, 2 ^ 25)

   for _, extension in ipairs({ "h5", "safetensors", "npz", "npy" }) do
      it("is refused before it writes a ." .. extension .. " file", function()
         local folder, name = system.folder(), "old." .. extension
         local path = system.write(folder .. "/" .. name, "old")
         local value = extension == "npy" and vast or { small = grain.ones(2), vast = vast }
         assert.raises("bytes, and the disk has", grain.save, value, path)
         assert.same({ "old", { name } }, { system.read(path), system.list(folder) })
      end)
   end

   it("is refused before it fills memory with a string", function()
      assert.raises("larger than the 2 GB", grain.serialize, { nested = { vast } })
   end)
end)

describe("a full disk", function()
   for _, case in ipairs({ { "safetensors", "{ x = %s }" }, { "npz", "{ x = %s }" }, { "npy", "%s" } }) do
      it("leaves the old ." .. case[1] .. " file and nothing else", function()
         local folder, name = system.folder(), "old." .. case[1]
         local path = system.write(folder .. "/" .. name, "old")
         local code = ("grain.save(%s, %q)"):format(case[2]:format("grain.ones(500, 500)"), path)
         assert.matches(
            "cannot write.*File too large",
            (system.run("trap '' XFSZ; ulimit -f 200; " .. system.lua(code)))
         )
         assert.same({ "old", { name } }, { system.read(path), system.list(folder) })
      end)
   end
end)

describe("a file that is cut short", function()
   for _, name in ipairs({ "tied.safetensors", "records.npy", "mixed.npz", "binary.t7", "ascii.t7" }) do
      it("is refused wherever it ends: " .. name, function()
         local format, bytes =
            require("grain.files." .. name:match("%w+$")), system.read(support.fixture(name))
         for length = 0, #bytes - 1, 7 do
            local path = system.write(support.scratch("short"), bytes:sub(1, length))
            assert.raises("cut short", format.read, path, {})
         end
      end)
   end
end)
