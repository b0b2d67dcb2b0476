-- The options and value ranges that the image readers and transforms share.

local check = require "grain.core.check"

local pixels = {}

pixels.CHANNELS = { unchanged = 0, gray = 1, gray_alpha = 2, rgb = 3, rgb_alpha = 4 }

pixels.FORMAT_OF_EXTENSION = {
   png = "PNG",
   jpg = "JPEG",
   jpeg = "JPEG",
   jpe = "JPEG",
   jfif = "JPEG",
   webp = "WebP",
   gif = "GIF",
   bmp = "BMP",
   tif = "TIFF",
   tiff = "TIFF",
}

pixels.INTERPOLATION = check.one_of({ "bilinear", "bicubic" }, "bilinear")

pixels.SIZE = check.rule("a whole number of at least 1, or { height, width }", function(value)
   return check.sizes().test(value) and (type(value) == "number" or #value == 2)
end)()

---@param size? integer|integer[]
---@return integer[]
function pixels.height_and_width(size)
   return type(size) == "number" and { size, size } or size --[[@as integer[] ]]
end

--- Bytes run from 0 to 255, and floats from 0 to 1.
---@param image grain.Tensor
---@return grain.Tensor
function pixels.as_floats(image)
   return image.dtype == "uint8" and image / 255 or image
end

---@param image grain.Tensor
---@return boolean
function pixels.has_image_dtype(image)
   return image.dtype == "uint8" or image.dtype:find("float") ~= nil
end

return pixels
