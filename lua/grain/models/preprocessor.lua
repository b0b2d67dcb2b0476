-- Preparing images as a timm model's config.json says that it expects them.

local check = require "grain.core.check"
local hub = require "grain.models.hub"
local transforms = require "grain.data.transforms"

local LARGEST_SIDE = 4096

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

local SETTINGS = {
   input_size = SQUARE(),
   crop_pct = check.positive(0.875),
   crop_mode = check.one_of({ "center" }, "center"),
   interpolation = check.one_of({ "bilinear", "bicubic" }, "bicubic"),
   mean = per_channel(check.number()),
   std = per_channel(check.positive()),
}

---@param source grain.Source
---@return function
local function read(source)
   local who, settings = source:title("config.json"), {}
   local given =
      check.argument(who, "pretrained_cfg", source:json("config.json").pretrained_cfg, check.table())
   for _, name in ipairs(check.names(SETTINGS)) do
      settings[name] = check.argument(who, name, given[name], SETTINGS[name])
   end
   local side = settings.input_size[2]
   local shorter = math.floor(side / settings.crop_pct)
   if math.max(side, shorter) > LARGEST_SIDE then
      source:fail("config.json asks for images with a side above %d", LARGEST_SIDE)
   end
   return function(image)
      image = transforms.resize(image, shorter, { interpolation = settings.interpolation })
      return (transforms.normalize(transforms.center_crop(image, side), settings.mean, settings.std))
   end
end

--- The function that resizes, crops and normalises an RGB image, or a batch of them, for a pretrained
--- ResNet. The options are those of `from_pretrained`.
---@param name string
---@param options? { revision?: string, refresh?: boolean, progress?: boolean }
---@return fun(image: grain.Tensor): grain.Tensor
local function preprocessor(name, options)
   return (hub.read("preprocessor", name, options, read))
end

return { preprocessor = preprocessor }
