-- Reading and writing images, as files and as strings.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local images = require "grain.ffi.images"
local memory_files = require "grain.ffi.memory_files"
local paths = require "grain.core.paths"
local pixels = require "grain.data.pixels"
local tables = require "grain.tensor.tables"

local MODES = check.merge(pixels.CHANNELS, { index = -1 })

local READ_OPTIONS = {
   mode = check.one_of(check.names(MODES), "unchanged"),
   dtype = check.one_of({ "uint8", "float32" }),
   page = check.rule("a whole number of at least 1", function(value)
      return check.count().test(value) and value < 2 ^ 31
   end)(),
   apply_exif_orientation = check.boolean(true),
}

local WRITE_OPTIONS = {
   PNG = {
      bits = check.rule("8 or 16", function(value)
         return value == 8 or value == 16
      end)(),
   },
   JPEG = {
      quality = check.range(1, 100)(75),
   },
}

---@param x grain.Tensor
---@return boolean
local function is_whole(x)
   return x:round():equal(x)
end

--- The numbers that a file stores, as labels.
---@param who string
---@param image grain.Tensor
---@param path string
---@param dtype? string
---@return grain.Tensor
local function as_indices(who, image, path, dtype)
   if image.dtype == "uint8" then
      return image:to(dtype or "uint8")
   end
   local indices = image:to(dtype or "int64")
   if not is_whole(image) or not indices:to(image.dtype):equal(image) then
      errors.raise("%s: %s: its values are not all whole numbers that %s holds", who, path, indices.dtype)
   end
   return indices
end

---@param who string
---@param path string
---@param options? table
---@return grain.Tensor
local function read(who, path, options)
   local given = check.options(who, options, READ_OPTIONS)
   local image = images.read(who, path, MODES[given.mode], given.apply_exif_orientation, given.page or 0)
   if given.mode == "index" then
      return (as_indices(who, image, path, given.dtype))
   elseif given.dtype == "float32" then
      return (pixels.as_floats(image):to("float32"))
   elseif not given.dtype or image.dtype == "uint8" then
      return image
   elseif not image:clamp(0, 1):equal(image) then
      errors.raise(
         '%s: %s: its values are not all from 0 to 1, so dtype = "uint8" cannot hold them',
         who,
         path
      )
   end
   return ((image:to("float64") * 255):round():to("uint8"))
end

--- Reads a PNG, JPEG, WebP, GIF, BMP or TIFF file as channels x height x width, turned upright: uint8 if it
--- has up to 8 bits, and otherwise floats, which keep them all. `dtype` converts between 0..255 and 0..1.
--- `mode` is "unchanged", "gray", "gray_alpha", "rgb", "rgb_alpha", or "index" for a mask's classes.
--- `page` picks one of a TIFF's, from 1. `apply_exif_orientation = false` leaves the image as stored.
---@param path string
---@param options? { mode?: string, dtype?: string, page?: integer, apply_exif_orientation?: boolean }
---@return grain.Tensor
local function read_image(path, options)
   return (read("read_image", check.argument("read_image", "path", path, check.path()), options))
end

--- As `read_image`, from a string with the content of an image file.
---@param bytes string
---@param options? { mode?: string, dtype?: string, page?: integer, apply_exif_orientation?: boolean }
---@return grain.Tensor
local function decode_image(bytes, options)
   check.argument("decode_image", "bytes", bytes, check.string())
   return (
      memory_files.with("decode_image", bytes, function(path)
         return read("decode_image", path, memory_files.options_after(bytes, options))
      end)
   )
end

--- Whether floats from 0 to 1 are exactly those of an image of 16 bits, and not of one of 8.
---@param image grain.Tensor
---@return boolean
local function has_16_bits(image)
   local function has_levels(white)
      return ((image:to("float64") * white):round() / white):to("float32"):equal(image)
   end
   return has_levels(65535) and not has_levels(255)
end

---@param who string
---@param image grain.Tensor
---@param bits? integer
---@return grain.Tensor samples channels x height x width: uint8, or int32 for 16 bits
local function as_samples(who, image, bits)
   local planes = image.ndim == 2 and image:unsqueeze(1) or image
   if planes.ndim ~= 3 or planes:size(1) > 4 or planes:numel() == 0 then
      errors.raise(
         "%s: an image is channels x height x width with 1 to 4 channels, not %s",
         who,
         tables.shape_text(image.shape)
      )
   elseif not pixels.has_image_dtype(image) then
      errors.raise("%s: an image is uint8, or floats from 0 to 1, not %s", who, image.dtype)
   elseif image.dtype == "uint8" then
      return bits == 16 and planes:to("int32") * 257 or planes
   elseif image:isnan():any():item() then
      errors.raise("%s: the image holds a NaN", who)
   elseif image:max():item() > 1 and image:max():item() < math.huge and is_whole(image:detach()) then
      errors.raise(
         "%s: floats run from 0 to 1, but these are whole numbers up to %g; give uint8 instead",
         who,
         image:max():item()
      )
   end
   planes = planes:detach():to("float32"):clamp(0, 1)
   if bits == 16 or (not bits and has_16_bits(planes)) then
      return (planes * 65535):round():to("int32")
   end
   return (planes * 255):round():to("uint8")
end

--- Writes an image as PNG or JPEG, by the path's extension. It is channels x height x width, or
--- height x width; uint8, or floats, which are clamped to 0..1. JPEG takes `quality`, 75 by default.
--- PNG takes `bits`: by default 16 for floats that were read from 16 bits, and otherwise 8.
---@param image grain.Tensor
---@param path string
---@param options? { quality?: integer, bits?: integer }
local function write_image(image, path, options)
   check.argument("write_image", "image", image, check.tensor())
   check.argument("write_image", "path", path, check.path())
   local format = pixels.FORMAT_OF_EXTENSION[paths.extension(path)]
   if not WRITE_OPTIONS[format] then
      errors.raise("write_image: the path must end in .png, .jpg or .jpeg, but is %s", path)
   end
   local given = check.options("write_image", options, WRITE_OPTIONS[format])
   images.write(
      as_samples("write_image", image, format == "JPEG" and 8 or given.bits),
      path,
      given.quality or 0
   )
end

local FORMAT = check.one_of({ "png", "jpeg", "jpg" }, "png")

--- As `write_image`, but it returns the file's content as a string.
---@param image grain.Tensor
---@param format? "png"|"jpeg"|"jpg"
---@param options? { quality?: integer, bits?: integer }
---@return string
local function encode_image(image, format, options)
   check.argument("encode_image", "image", image, check.tensor())
   local name = pixels.FORMAT_OF_EXTENSION[check.argument("encode_image", "format", format, FORMAT)]
   local given = check.options("encode_image", options, WRITE_OPTIONS[name])
   local samples = as_samples("encode_image", image, name == "JPEG" and 8 or given.bits)
   return (images.encode(samples, given.quality or 0))
end

return {
   decode_image = decode_image,
   encode_image = encode_image,
   read_image = read_image,
   write_image = write_image,
}
