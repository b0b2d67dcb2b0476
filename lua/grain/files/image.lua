-- PNG and JPEG as a file format: one tensor of uint8, or for 16 bits, of float32 from 0 to 1.

local check = require "grain.check"
local describe = require("grain.ffi.images").describe
local images = require "grain.data.images"

local image = {
   name = "image",
   extensions = { ".png", ".jpg", ".jpeg" },
   layout = "grain",
   write = images.write_image,
   write_options = { quality = check.number() },
}

---@param head string
---@return boolean
function image.recognises(head)
   return head:find("^\137PNG") ~= nil or head:find("^\255\216\255") ~= nil
end

---@param path string
---@return grain.ListedItem[]
function image.list(path)
   local shape, bits = describe(path)
   return { { name = "pixels", shape = shape, dtype = bits == 8 and "uint8" or "float32" } }
end

---@param path string
---@return grain.Tensor
function image.read(path)
   return (images.read_image(path, { dtype = image.list(path)[1].dtype }))
end

return image
