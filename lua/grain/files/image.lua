-- Images as a file format: one tensor of uint8, or of floats if the file has more bits.

local check = require "grain.core.check"
local images = require "grain.data.images"
local native_images = require "grain.ffi.images"

local image = {
   name = "image",
   -- Also those that are only read, so that `save` refuses them rather than put HDF5 in an image's place.
   extensions = { ".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff" },
   layout = "grain",
   recognises = native_images.recognises,
   read = images.read_image,
   read_options = { page = check.count() },
   write = images.write_image,
   write_options = { quality = check.number(), bits = check.number() },
}

---@param path string
---@return grain.ListedItem[]
function image.list(path)
   local shape, dtype = native_images.describe(path)
   return { { name = "pixels", shape = shape, dtype = dtype } }
end

return image
