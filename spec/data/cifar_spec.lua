local grain = require "grain"
local serve = require "spec.support.serve"
local system = require "spec.support.system"

local data = grain.data

--- A record whose red is `shade`, whose green is 51, and whose blue is 0 but for the end of its first row.
local function record(labels, shade)
   return labels
      .. string.char(shade):rep(1024)
      .. ("\51"):rep(1024)
      .. ("\0"):rep(31)
      .. "\255"
      .. ("\0"):rep(992)
end

local TEN = {
   ["batches.meta.txt"] = "a\nb\nc\nd\ne\nf\n\n",
   ["test_batch.bin"] = record("\2", 255),
   ["readme.html"] = "",
}
for i = 1, 5 do
   TEN[("data_batch_%d.bin"):format(i)] = record(string.char(i), i) .. record("\0", 0)
end

--- A new folder that holds a folder of these files.
local function unpacked(name, files)
   local root = system.folder()
   system.run(("mkdir %s/%s"):format(root, name))
   for file, content in pairs(files) do
      system.write(("%s/%s/%s"):format(root, name, file), content)
   end
   return root
end

local function packed(name, files, archive)
   local root = unpacked(name, files)
   system.run(("cd %s && tar czf %s %s && rm -r %s"):format(root, archive, name, name))
   return root
end

local function ten(prepare, changes)
   return prepare(
      "cifar-10-batches-bin",
      require("grain.core.check").merge(TEN, changes),
      "cifar-10-binary.tar.gz"
   )
end

describe("cifar10", function()
   it("reads the archive, what it unpacks to, or the folder of the files", function()
      for _, folder in ipairs({ ten(packed), ten(unpacked), ten(unpacked) .. "/cifar-10-batches-bin" }) do
         local train, test, classes = data.cifar10(folder)
         assert.same(
            { { 10, 3, 32, 32 }, "float32", "int64" },
            { train[1].shape, train[1].dtype, train[2].dtype }
         )
         assert.same({ 1, 0, 2, 0, 3, 0, 4, 0, 5, 0 }, train[2]:totable())
         assert.close(train[2] / 255, train[1][{ {}, 1, 9, 9 }])
         assert.close(
            { { 1, 0.2, 1 }, { 1, 0.2, 0 } },
            { test[1][{ 1, {}, 1, 32 }], test[1][{ 1, {}, 32, 1 }] }
         )
         assert.same({ "c", 6 }, { classes[test[2]:position()], #classes })
      end
   end)

   it("names what is missing or wrong", function()
      assert.raises("has no cifar-10-binary.tar.gz; pass download", data.cifar10, system.folder())
      assert.raises(
         "data_batch_2.bin is not whole records",
         data.cifar10,
         ten(packed, { ["data_batch_2.bin"] = "x" })
      )
      assert.raises(
         "label 6, but there are 6",
         data.cifar10,
         ten(packed, { ["test_batch.bin"] = record("\6", 0) })
      )
      assert.raises(
         "it has no batches.meta.txt",
         data.cifar10,
         packed("a", { b = "" }, "cifar-10-binary.tar.gz")
      )
      assert.raises("batches.meta.txt: No such file", data.cifar10, unpacked("cifar-10-batches-bin", {}))
   end)

   it("checks a download by the archive's own checksum, and keeps none that is wrong", function()
      local served, folder = ten(packed), system.folder()
      local server = serve(served)
      finally(server.stop)
      local code = ("grain.data.cifar10({ folder = %q, mirror = 'http://127.0.0.1:%d/files' })"):format(
         folder,
         server.port
      )
      local checksum = system.run("sha256sum " .. served .. "/*"):match("%x+")
      assert.matches(checksum .. ", not c4a38c50", (system.run("no_proxy=127.0.0.1 " .. system.lua(code))))
      assert.same({}, system.list(folder))
   end)

   it("refuses a damaged archive", function()
      local folder = ten(packed)
      local path = folder .. "/cifar-10-binary.tar.gz"
      local zipped, plain = system.read(path), system.run("gzip -dc " .. path)
      local _, name_end = plain:find("cifar-10-batches-bin/test_batch.bin", 1, true)
      for text, content in pairs({
         ["damaged or cut short"] = zipped:sub(1, #zipped / 2),
         ["gzip stream is damaged"] = zipped:sub(1, -9) .. "XXXX" .. zipped:sub(-4),
         ["not a tar archive"] = ("<html>"):rep(100),
         ["needs 8589934591 bytes"] = plain:sub(1, name_end + 89) .. ("7"):rep(11) .. plain:sub(
            name_end + 101
         ),
      }) do
         system.write(path, content)
         assert.raises(text, data.cifar10, folder)
      end
   end)
end)

describe("cifar100", function()
   it("gives fine labels, or coarse ones", function()
      local folder = packed("cifar-100-binary", {
         ["coarse_label_names.txt"] = "fish\ntrees\n",
         ["fine_label_names.txt"] = "oak\nray\nshark\n",
         ["train.bin"] = record("\0\2", 255) .. record("\1\0", 0),
         ["test.bin"] = record("\0\1", 0),
      }, "cifar-100-binary.tar.gz")
      local train, test, classes = data.cifar100(folder)
      assert.same(
         { { 2, 0 }, { 1 }, { "oak", "ray", "shark" } },
         { train[2]:totable(), test[2]:totable(), classes }
      )
      assert.close({ 1, 0.2, 1 }, train[1][{ 1, {}, 1, 32 }])
      train, test, classes = data.cifar100({ folder = folder, labels = "coarse" })
      assert.same(
         { { 0, 1 }, { 0 }, { "fish", "trees" } },
         { train[2]:totable(), test[2]:totable(), classes }
      )
   end)
end)
