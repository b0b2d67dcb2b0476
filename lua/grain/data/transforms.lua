-- `grain.data.transforms`: resizing, cropping, flipping and normalising images.
--
-- Each takes one image, channels x height x width, or a batch of them. The random ones draw separately for
-- each image of a batch, and always from the CPU's generator.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local images = require "grain.ffi.images"
local ops = require "grain.tensor.ops"
local pixels = require "grain.data.pixels"
local tables = require "grain.tensor.tables"

local transforms = {}

local checked = pixels.checked

local RANGE = check.rule("{ least, most }, both above 0", function(value)
   return check.is_list_of(value, check.positive().test) and #value == 2 and value[1] <= value[2]
end)

local RESIZE_OPTIONS = { interpolation = pixels.INTERPOLATION }
local RESIZED_CROP_OPTIONS =
   check.merge(RESIZE_OPTIONS, { scale = RANGE({ 0.08, 1 }), ratio = RANGE({ 3 / 4, 4 / 3 }) })
local CROP_OPTIONS = {
   padding = check.whole(0),
   padding_mode = check.one_of({ "constant", "reflect", "replicate", "circular" }, "constant"),
}

---@param who string
---@param size any
---@return integer[]
local function checked_size(who, size)
   return pixels.height_and_width(check.argument(who, "size", size, pixels.SIZE))
end

--- Maps each image with `draws` random numbers of its own, uniform from 0 to 1.
---@param image grain.Tensor
---@param draws integer
---@param map fun(one: grain.Tensor, random: number[]): grain.Tensor
---@return grain.Tensor
local function map_randomly(image, draws, map)
   local results = {}
   for i, random in ipairs(ops.rand({ image.ndim == 4 and image:size(1) or 1, draws }):totable()) do
      results[i] = map(image.ndim == 4 and image[i] or image, random)
   end
   return image.ndim == 4 and ops.stack(results, 1) or results[1]
end

--- The window of a size that lies the given fractions of the way down and across.
---@param image grain.Tensor
---@param size integer[]
---@param down number
---@param across number
---@return grain.Tensor
local function window(image, size, down, across)
   local top = 1 + math.floor(down * (image:size(-2) - size[1] + 1))
   local left = 1 + math.floor(across * (image:size(-1) - size[2] + 1))
   return image:narrow(-2, top, size[1]):narrow(-1, left, size[2])
end

--- Resizes with antialiasing, to `{ height, width }`; or, given one number, so that the shorter side has
--- that size. `interpolation` is "bilinear" or "bicubic". The filters are Pillow's.
---@param image grain.Tensor
---@param size integer|integer[]
---@param options? { interpolation?: "bilinear"|"bicubic" }
---@return grain.Tensor
function transforms.resize(image, size, options)
   local framing = check.options("resize", options, RESIZE_OPTIONS)
   framing.size = check.argument("resize", "size", size, pixels.SIZE)
   return (images.frame("resize", checked("resize", image), framing))
end

--- Crops to `height` rows from row `top` and `width` columns from column `left`, counting from 1. It is a
--- view.
---@param image grain.Tensor
---@param top integer
---@param left integer
---@param height integer
---@param width integer
---@return grain.Tensor
function transforms.crop(image, top, left, height, width)
   checked("crop", image)
   local function cut(axis, first_name, first, count_name, count)
      check.argument("crop", first_name, first, check.count())
      local last = first + check.argument("crop", count_name, count, check.count()) - 1
      if last > image:size(axis) then
         errors.raise(
            "crop: %d to %d is outside the image's %s of %d",
            first,
            last,
            count_name,
            image:size(axis)
         )
      end
      image = image:narrow(axis, first, count)
   end
   cut(-2, "top", top, "height", height)
   cut(-1, "left", left, "width", width)
   return image
end

--- Crops the centre of an image, to a square or `{ height, width }`. A smaller image is padded with zeros.
---@param image grain.Tensor
---@param size integer|integer[]
---@return grain.Tensor
function transforms.center_crop(image, size)
   local framing = { crop = checked_size("center_crop", size) }
   return (images.frame("center_crop", checked("center_crop", image), framing))
end

--- Flips horizontally.
---@param image grain.Tensor
---@return grain.Tensor
function transforms.hflip(image)
   return (checked("hflip", image):flip(-1))
end

--- Flips vertically.
---@param image grain.Tensor
---@return grain.Tensor
function transforms.vflip(image)
   return (checked("vflip", image):flip(-2))
end

---@param name string
---@param values any
---@param rule grain.Rule for one value
---@param image grain.Tensor
---@return grain.Tensor|number
local function per_channel(name, values, rule, image)
   local channels = image:size(-3)
   local what = ("%s, or a list with one for each of the image's %d channels"):format(rule.what, channels)
   check.argument(
      "normalize",
      name,
      values,
      check.rule(what, function(value)
         return rule.test(value) or (check.is_list_of(value, rule.test) and #value == channels)
      end)()
   )
   if type(values) == "number" then
      return values
   end
   return tables.to_tensor(values, image.dtype):to(image.device):view(-1, 1, 1)
end

--- `(image - mean) / std`, each a number or one for each channel. uint8 is first scaled to float32 in 0..1.
---@param image grain.Tensor
---@param mean number|number[]
---@param std number|number[]
---@return grain.Tensor
function transforms.normalize(image, mean, std)
   image = pixels.as_floats(checked("normalize", image))
   return (image - per_channel("mean", mean, check.number(), image))
      / per_channel("std", std, check.positive(), image)
end

---@param who string
---@param image grain.Tensor
---@param p? number
---@param axis integer
---@return grain.Tensor
local function random_flip(who, image, p, axis)
   p = check.argument(who, "p", p, check.fraction(0.5))
   return (
      map_randomly(checked(who, image), 1, function(one, random)
         return random[1] < p and one:flip(axis) or one
      end)
   )
end

--- Flips horizontally with probability `p`, 0.5 by default.
---@param image grain.Tensor
---@param p? number
---@return grain.Tensor
function transforms.random_hflip(image, p)
   return (random_flip("random_hflip", image, p, -1))
end

--- Flips vertically with probability `p`, 0.5 by default.
---@param image grain.Tensor
---@param p? number
---@return grain.Tensor
function transforms.random_vflip(image, p)
   return (random_flip("random_vflip", image, p, -2))
end

--- A crop at a random place, as a square or `{ height, width }`. `padding` is first added on every side, as
--- `padding_mode` says: "constant" (zeros), "reflect", "replicate" or "circular".
---@param image grain.Tensor
---@param size integer|integer[]
---@param options? { padding?: integer, padding_mode?: string }
---@return grain.Tensor
function transforms.random_crop(image, size, options)
   local given, wanted =
      check.options("random_crop", options, CROP_OPTIONS), checked_size("random_crop", size)
   local margin = given.padding
   checked("random_crop", image)
   image = margin > 0 and image:pad({ margin, margin, margin, margin }, given.padding_mode) or image
   if wanted[1] > image:size(-2) or wanted[2] > image:size(-1) then
      errors.raise(
         "random_crop: %s does not fit in the image, which with its padding is %s",
         tables.shape_text(wanted),
         tables.shape_text(image.shape)
      )
   end
   return (
      map_randomly(image, 2, function(one, random)
         return window(one, wanted, random[1], random[2])
      end)
   )
end

local ATTEMPTS = 10

--- The first of some random sizes that fits in the image; failing that, the largest of an allowed ratio.
---@param image grain.Tensor
---@param given table
---@param random number[] two for each attempt
---@return integer[]
local function random_size(image, given, random)
   local height, width, scale, ratio = image:size(-2), image:size(-1), given.scale, given.ratio
   local function rounded(size)
      return math.max(math.floor(size + 0.5), 1)
   end
   for i = 1, 2 * ATTEMPTS, 2 do
      local area = height * width * (scale[1] + random[i] * (scale[2] - scale[1]))
      local aspect = ratio[1] * (ratio[2] / ratio[1]) ^ random[i + 1]
      local size = { rounded(math.sqrt(area / aspect)), rounded(math.sqrt(area * aspect)) }
      if size[1] <= height and size[2] <= width then
         return size
      end
   end
   return { math.min(height, rounded(width / ratio[1])), math.min(width, rounded(height * ratio[2])) }
end

--- A random crop, resized to a square or `{ height, width }`. `scale` bounds its share of the area,
--- { 0.08, 1 } by default, and `ratio` its width over its height, { 3/4, 4/3 }.
--- It also takes `interpolation`.
---@param image grain.Tensor
---@param size integer|integer[]
---@param options? { scale?: number[], ratio?: number[], interpolation?: "bilinear"|"bicubic" }
---@return grain.Tensor
function transforms.random_resized_crop(image, size, options)
   local who = "random_resized_crop"
   local given = check.options(who, options, RESIZED_CROP_OPTIONS)
   local framing = { size = checked_size(who, size), interpolation = given.interpolation }
   return (
      map_randomly(checked(who, image), 2 * ATTEMPTS + 2, function(one, random)
         local part = window(one, random_size(one, given, random), random[#random - 1], random[#random])
         return images.frame(who, part, framing)
      end)
   )
end

return transforms
