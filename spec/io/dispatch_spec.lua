local grain = require "grain"
local system = require "spec.support.system"

describe("the formats", function()
   it("are picked by extension for saving, and by content for loading and listing", function()
      local folder, x = system.folder(), grain.arange(6):view(1, 2, 3):to("uint8")
      for extension, format in pairs({
         h5 = "HDF5",
         ckpt = "HDF5",
         other = "HDF5",
         safetensors = "safetensors",
         npz = "npz",
         npy = "npy",
         png = "image",
      }) do
         local path, is_named =
            ("%s/x.%s"):format(folder, extension), extension ~= "npy" and extension ~= "png"
         grain.save(is_named and { x = x } or x, path)
         assert(os.rename(path, folder .. "/renamed"))
         local listing, found = grain.inspect(folder .. "/renamed"), grain.load(folder .. "/renamed")
         assert.same({ format, x.shape, "uint8" }, { listing.format, listing[1].shape, listing[1].dtype })
         assert.is_true(x:equal(is_named and found.x or found))
      end
      for _, extension in ipairs({ "pt", "t7", "csv" }) do
         assert.raises("grain does not write such files", grain.save, x, folder .. "/x." .. extension)
      end
   end)

   it("know a zipped pickle that mentions a NumPy file", function()
      local zipped, count = system.read("spec/exchange/fixtures/zipped.pt"):gsub("storage", "the.npy", 1)
      assert.equal(1, count)
      assert.raises(
         "it is damaged: its bytes do not have the checksum",
         grain.load,
         system.write(system.folder() .. "/x.ckpt", zipped)
      )
   end)
end)
