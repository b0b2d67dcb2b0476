-- The options and value ranges that the image readers and transforms share.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local tables = require "grain.tensor.tables"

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

--- Raises unless the value is an image or a batch of them.
---@param who string
---@param image any
---@return grain.Tensor
function pixels.checked(who, image)
   check.argument(who, "image", image, check.tensor())
   if (image.ndim ~= 3 and image.ndim ~= 4) or image:numel() == 0 then
      errors.raise(
         "%s: an image is channels x height x width, or a batch of those, not %s",
         who,
         tables.shape_text(image.shape)
      )
   elseif not pixels.has_image_dtype(image) then
      errors.raise("%s: an image is uint8 or floats, not %s", who, image.dtype)
   end
   return image
end

return pixels
