-- Resizing, cropping and normalising images as timm's and transformers' settings say.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local images = require "grain.data.images"
local next = require "grain.core.next"
local pixels = require "grain.data.pixels"
local transforms = require "grain.data.transforms"

local image_processors = {}

local LARGEST_SIDE = 4096

--- A file is read. For a model of three channels, grey is repeated and alpha is dropped, as Pillow does.
---@param input any
---@param channels? integer that the model takes, if that is known
---@return grain.Tensor
local function image_of(input, channels)
   if type(input) == "string" then
      return images.read_image(input, { mode = channels == 1 and "gray" or "rgb" })
   end
   local image = pixels.checked("preprocess", input)
   local found = image:size(-3)
   if channels ~= 3 or found == 3 or found > 4 then
      return image
   end
   local shape = image.shape
   shape[#shape - 2] = 3
   return (image:narrow(-3, 1, found == 4 and 3 or 1):expand(shape))
end

-- timm -----------------------------------------------------------------------------------------

local SQUARE = check.rule("{ 3, side, side }", function(value)
   return check.is_list_of(value, check.count().test)
      and #value == 3
      and value[1] == 3
      and value[2] == value[3]
end)

---@param rule grain.Rule
---@return grain.Rule
local function per_channel(rule)
   return check.rule("a list of three, each " .. rule.what, function(value)
      return check.is_list_of(value, rule.test) and #value == 3
   end)()
end

local TIMM = {
   input_size = SQUARE(),
   crop_pct = check.positive(0.875),
   crop_mode = check.one_of({ "center" }, "center"),
   interpolation = check.one_of({ "bilinear", "bicubic" }, "bicubic"),
   mean = per_channel(check.number()),
   std = per_channel(check.positive()),
}

---@param who string
---@param config table the whole of config.json
---@return function
function image_processors.for_timm(who, config)
   local given, settings = check.argument(who, "pretrained_cfg", config.pretrained_cfg, check.table()), {}
   for _, name in ipairs(check.names(TIMM)) do
      settings[name] = check.argument(who, name, given[name], TIMM[name])
   end
   local side = settings.input_size[2]
   local shorter = math.floor(side / settings.crop_pct)
   if math.max(side, shorter) > LARGEST_SIDE then
      errors.raise("%s: it asks for images with a side above %d", who, LARGEST_SIDE)
   end
   return function(image)
      image = transforms.resize(image_of(image, 3), shorter, { interpolation = settings.interpolation })
      return (transforms.normalize(transforms.center_crop(image, side), settings.mean, settings.std))
   end
end

-- transformers ---------------------------------------------------------------------------------

local BILINEAR, BICUBIC = 2, 3 -- as Pillow numbers them

--- Where each class differs from the defaults in FIELDS.
image_processors.DEFAULTS = {
   ViT = { size = 224, resample = BILINEAR },
   DeiT = { size = 256, do_center_crop = true, crop_size = 224 },
   ConvNext = { size = 384 },
}

--- From this size, ConvNeXt's images are stretched to a square instead of cropped.
local STRETCHED_FROM = 384

local is_side = check.range(1, LARGEST_SIDE)().test

local FIELDS = {
   do_resize = check.boolean(true),
   resample = check.rule("2 (bilinear) or 3 (bicubic)", function(value)
      return value == BILINEAR or value == BICUBIC
   end)(BICUBIC),
   crop_pct = check.positive(224 / 256),
   do_center_crop = check.boolean(false),
   do_rescale = check.boolean(true),
   rescale_factor = check.positive(1 / 255),
   do_normalize = check.boolean(true),
   image_mean = check.list("a number, or a list of them", check.number().test, 1, true)(0.5),
   image_std = check.list("a number above 0, or a list of them", check.positive().test, 1, true)(0.5),
   do_convert_rgb = check.boolean(false),
   do_pad = check.rule("false", function(value)
      return value == false
   end)(false),
   data_format = check.one_of({ "channels_first" }, "channels_first"),
   input_data_format = check.one_of({ "channels_first" }, "channels_first"),
}

--- A size as `transforms.resize` takes it: the shorter side, or `{ height, width }`.
---@param who string
---@param field string
---@param size any
---@param is_square boolean what a plain number means
---@return integer|integer[]
local function size_of(who, field, size, is_square)
   local rest = check.is_plain(size) and check.merge(size) or {}
   if type(size) == "number" then
      size = is_square and { size, size } or size
   elseif rest.shortest_edge then
      size, rest.shortest_edge = rest.shortest_edge, nil
   elseif rest.height then
      size, rest.height, rest.width = { rest.height, rest.width }, nil, nil
   else
      rest[1], rest[2] = nil, nil
   end
   if next(rest) then
      errors.raise("%s: %s has %s, which grain cannot follow", who, field, errors.describe((next(rest))))
   elseif not (is_side(size) or check.is_list_of(size, is_side) and #size == 2) then
      errors.raise("%s: %s must give whole numbers from 1 to %d", who, field, LARGEST_SIDE)
   end
   return size
end

--- transformers rounds an odd margin down, unlike torchvision and `transforms.center_crop`.
---@param image grain.Tensor
---@param size integer[]
---@return grain.Tensor
local function center_crop(image, size)
   local down, across = size[1] - image:size(-2), size[2] - image:size(-1)
   return (
      image:pad({ math.ceil(across / 2), math.floor(across / 2), math.ceil(down / 2), math.floor(down / 2) })
   )
end

--- The size to resize to, if any, and the crops that follow.
---@param who string
---@param kind string
---@param given table
---@param settings table
---@return integer|integer[]|false size, integer[][] crops
local function geometry(who, kind, given, settings)
   local size, crops = settings.do_resize and size_of(who, "size", given.size, kind ~= "ConvNext"), {}
   if size and kind == "ConvNext" then
      if type(size) ~= "number" then
         errors.raise("%s: size must have a shortest_edge", who)
      elseif size < STRETCHED_FROM then
         crops[1], size =
            { size, size }, size_of(who, "crop_pct", math.floor(size / settings.crop_pct), false)
      else
         size = { size, size }
      end
   end
   if settings.do_center_crop then
      local crop = size_of(who, "crop_size", given.crop_size, true)
      crops[#crops + 1] = type(crop) == "table" and crop
         or errors.raise("%s: crop_size must have a height and a width", who)
   end
   return size, crops
end

---@param who string
---@param kind string a key of DEFAULTS
---@param config table
---@return function
function image_processors.for_transformers(who, kind, config)
   local given, settings = check.merge(image_processors.DEFAULTS[kind], config), {}
   for name, rule in entries(FIELDS) do
      settings[name] = check.argument(who, name, given[name], rule)
   end
   local size, crops = geometry(who, kind, given, settings)
   local filter = { interpolation = settings.resample == BILINEAR and "bilinear" or "bicubic" }
   local mean, std = settings.image_mean, settings.image_std
   local channels = settings.do_convert_rgb and 3
      or type(mean) == "table" and #mean
      or given.image_mean == nil and 3
      or nil
   local factor = settings.do_rescale and settings.rescale_factor or 1
   return function(input)
      local image = image_of(input, channels)
      image = size and transforms.resize(image, size, filter) or image
      for _, crop in ipairs(crops) do
         image = center_crop(image, crop)
      end
      image = pixels.as_floats(image) * (255 * factor) -- transformers scales values from 0 to 255
      return settings.do_normalize and transforms.normalize(image, mean, std) or image
   end
end

return image_processors
