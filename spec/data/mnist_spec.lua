local grain = require "grain"
local serve = require "spec.support.serve"
local system = require "spec.support.system"

local DEBIAN = "/usr/share/datasets/fashion-mnist"

-- The publisher's description: ten classes of equal size; the first training label is an ankle boot.
local function assert_whole(train, test)
   assert.same({ { 60000, 1, 28, 28 }, { 10000, 1, 28, 28 } }, { train[1].shape, test[1].shape })
   assert.same(
      { "float32", "int64", 0, 1 },
      { test[1].dtype, test[2].dtype, test[1]:min():item(), test[1]:max():item() }
   )
   assert.same(
      { 9, 6000, 1000 },
      { train[2]:item(1), train[2]:eq(3):sum():item(), test[2]:eq(9):sum():item() }
   )
end

describe("mnist and fashion_mnist", function()
   if not io.open(DEBIAN) then
      pending("needs Debian's dataset-fashion-mnist package")
      return
   end

   local server
   setup(function()
      server = serve(DEBIAN)
   end)
   teardown(function()
      server.stop()
   end)

   local function download(route, cache, name)
      local mirror = ("http://127.0.0.1:%d/%s"):format(server.port, route)
      local code = ("print(grain.data.%s({ mirror = %q })[2]:numel())"):format(
         name or "fashion_mnist",
         mirror
      )
      return (
         system.run(
            ("no_proxy=127.0.0.1 GRAIN_DOWNLOAD_RETRIES=0 GRAIN_CACHE=%s %s"):format(cache, system.lua(code))
         )
      )
   end

   it("finds Debian's package", function()
      assert_whole(grain.data.fashion_mnist())
   end)

   it("says which file a named folder lacks", function()
      assert.raises("has no train-images-idx3-ubyte.gz", grain.data.fashion_mnist, system.folder())
   end)

   it("downloads to the cache once, through a redirect", function()
      local cache = system.folder() .. "/new/cache"
      assert.matches("downloading.*60000", download("moved", cache))
      assert.equal("60000\n", download("absent", cache))
      assert_whole(grain.data.fashion_mnist(cache .. "/fashion-mnist"))
   end)

   it("keeps nothing of a download that is missing, cut short or wrong", function()
      local cache = system.folder()
      for route, text in pairs({ absent = "404", cut = "could not download", wrong = "its checksum is" }) do
         assert.matches(text, download(route, cache))
         assert.same({}, system.list(cache .. "/fashion-mnist"))
      end
   end)

   it("tells MNIST from Fashion-MNIST, whose files have the same names", function()
      local cache = system.folder()
      assert.matches("its checksum is c59f468a%x+, not ba891046", download("files", cache, "mnist"))
      assert.same({}, system.list(cache .. "/mnist"))
   end)

   it("reads unpacked files from a folder, if their counts agree", function()
      local folder = system.folder()
      for _, part in ipairs({ "train", "t10k" }) do
         system.write(
            ("%s/%s-images-idx3-ubyte"):format(folder, part),
            "\0\0\8\3" .. ("\0\0\0\1"):rep(3) .. "\51"
         )
         system.write(("%s/%s-labels-idx1-ubyte"):format(folder, part), "\0\0\8\1\0\0\0\1\7")
      end
      assert.close({ 0.2, 7, 0.2, 7 }, { grain.data.mnist(folder) })
      system.write(folder .. "/t10k-labels-idx1-ubyte", "\0\0\8\1\0\0\0\0")
      assert.raises("do not match the labels", grain.data.mnist, folder)
   end)
end)
