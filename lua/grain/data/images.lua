-- Reading and writing PNG and JPEG files.

local check = require "grain.check"
local errors = require "grain.errors"
local images = require "grain.ffi.images"
local paths = require "grain.paths"
local pixels = require "grain.data.pixels"
local tables = require "grain.tensor.tables"

local READ_OPTIONS = {
   mode = check.one_of(check.names(pixels.CHANNELS), "unchanged"),
   dtype = check.one_of({ "uint8", "float32" }, "uint8"),
   apply_exif_orientation = check.boolean(true),
}

local WRITE_OPTIONS = {
   PNG = {},
   JPEG = {
      quality = check.rule("a whole number from 1 to 100", function(value)
         return check.count().test(value) and value <= 100
      end)(75),
   },
}

--- Reads a PNG or JPEG file as uint8, channels x height x width, turned upright.
--- `mode` is "unchanged", "gray", "gray_alpha", "rgb" or "rgb_alpha". With `dtype = "float32"` the values
--- run from 0 to 1, and keep all of a file's 16 bits. `apply_exif_orientation = false` leaves it as stored.
---@param path string
---@param options? { mode?: string, dtype?: "uint8"|"float32", apply_exif_orientation?: boolean }
---@return grain.Tensor
local function read_image(path, options)
   check.argument("read_image", "path", path, check.path())
   local given = check.options("read_image", options, READ_OPTIONS)
   local floats = given.dtype == "float32"
   local image = images.read(path, pixels.CHANNELS[given.mode], given.apply_exif_orientation, floats)
   return floats and image / (image.dtype == "uint8" and 255 or 65535) or image
end

---@param image grain.Tensor
---@return grain.Tensor bytes channels x height x width
local function as_bytes(image)
   local planes = image.ndim == 2 and image:unsqueeze(1) or image
   if planes.ndim ~= 3 or planes:size(1) > 4 or planes:numel() == 0 then
      errors.raise(
         "write_image: an image is channels x height x width with 1 to 4 channels, not %s",
         tables.shape_text(image.shape)
      )
   elseif not pixels.has_image_dtype(image) then
      errors.raise("write_image: an image is uint8, or floats from 0 to 1, not %s", image.dtype)
   elseif image.dtype == "uint8" then
      return planes
   elseif image:isnan():any():item() then
      errors.raise("write_image: the image holds a NaN")
   end
   return (planes:detach():to("float32"):clamp(0, 1) * 255):round():to("uint8")
end

--- Writes an image as PNG or JPEG, by the path's extension. It is channels x height x width, or
--- height x width; uint8, or floats, which are clamped to 0..1. JPEG takes `quality`, 75 by default.
---@param image grain.Tensor
---@param path string
---@param options? { quality?: integer }
local function write_image(image, path, options)
   check.argument("write_image", "image", image, check.tensor())
   check.argument("write_image", "path", path, check.path())
   local format = pixels.FORMAT_OF_EXTENSION[paths.extension(path)]
   if not format then
      errors.raise("write_image: the path must end in .png, .jpg or .jpeg, but is %s", path)
   end
   local given = check.options("write_image", options, WRITE_OPTIONS[format])
   images.write(as_bytes(image), path, given.quality or 0)
end

return { read_image = read_image, write_image = write_image }
