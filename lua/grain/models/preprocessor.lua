-- Preparing images or sound as a published model's files say that it expects them.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local hub = require "grain.models.hub"
local image_processors = require "grain.models.image_processors"
local lazy_require = require "grain.core.lazy_require"

--- The processor of a model whose files do not name one, by config.json's model_type.
local PROCESSOR_OF_MODEL =
   { vit = "ViT", deit = "DeiT", convnext = "ConvNext", resnet = "ConvNext", whisper = "Whisper" }

local MOST_SAMPLES, MOST_FRAMES = 2 ^ 24, 2 ^ 16

--- Whisper sees a window of 30 seconds, so a shorter recording is padded. A longer one stays whole.
---@param who string
---@param config table
---@return function
local function for_whisper(who, config)
   local audio, mel = lazy_require("grain.data.audio"), lazy_require("grain.data.log_mel")
   local options = {}
   for _, pair in ipairs({
      { "rate", "sampling_rate" },
      { "n_mels", "feature_size" },
      { "n_fft" },
      { "hop_length" },
   }) do
      local name, field = pair[1], pair[2] or pair[1]
      options[name] = check.argument(who, field, config[field], mel.OPTIONS[name])
   end
   local window = options.rate * check.argument(who, "chunk_length", config.chunk_length, check.count(30))
   local filler = check.argument(who, "padding_value", config.padding_value, check.number(0))
   local side =
      check.argument(who, "padding_side", config.padding_side, check.one_of({ "left", "right" }, "right"))
   if window > MOST_SAMPLES or window / options.hop_length > MOST_FRAMES then
      errors.raise("%s: chunk_length asks for over %d samples or %d frames", who, MOST_SAMPLES, MOST_FRAMES)
   elseif (config.dither or 0) ~= 0 then
      errors.raise("%s: it sets dither to %s, but grain adds no noise", who, errors.describe(config.dither))
   end
   return function(samples, rate)
      if type(samples) == "string" then
         samples = audio.read_audio(samples, { rate = options.rate })
      elseif rate then
         samples = audio.resample(samples, rate, options.rate)
      end
      local lack = window - audio.checked("preprocess", samples):size(-1)
      if lack > 0 then
         samples = samples:pad(side == "left" and { lack, 0 } or { 0, lack }, "constant", filler)
      end
      return (mel.log_mel(samples, options))
   end
end

--- transformers keeps the settings in a file of their own, or inside those of a processor with several parts.
---@param source grain.Source
---@return table? settings, string file
local function find_settings(source)
   local whole = source:optional_json("processor_config.json") or {}
   local part = whole.image_processor or whole.feature_extractor or whole.audio_processor
   if check.is_plain(part) then
      return part, "processor_config.json"
   end
   return source:optional_json("preprocessor_config.json"), "preprocessor_config.json"
end

---@param source grain.Source
---@return function
local function read(source)
   local model = source:optional_json("config.json") or {}
   if model.pretrained_cfg ~= nil then
      return image_processors.for_timm(source:title("config.json"), model)
   end
   local settings, file = find_settings(source)
   if not settings then
      return image_processors.for_timm(
         source:title("there is no preprocessor_config.json, and in config.json"),
         source:json("config.json")
      )
   end
   local who, class = source:title(file), settings.image_processor_type or settings.feature_extractor_type
   local stem = tostring(class):gsub("Fast$", ""):gsub("Pil$", "")
   local kind = stem:match("^(.*)ImageProcessor$") or stem:match("^(.*)FeatureExtractor$")
   kind = class == nil and PROCESSOR_OF_MODEL[model.model_type] or kind
   if kind == "Whisper" then
      return for_whisper(who, settings)
   elseif not image_processors.DEFAULTS[kind] then
      local message = "%s: it is for %s, but grain has only the processors of ViT, DeiT, ConvNeXt and Whisper"
      errors.raise(message, who, errors.describe(class or model.model_type or "an unknown model"))
   end
   return image_processors.for_transformers(who, kind, settings)
end

--- The function that prepares a pretrained model's input. For a vision model it resizes, crops and normalises
--- an image, a batch of them or an image file. For Whisper it gives the log-mel features of a sound file, or
--- of samples and optionally their rate. The options are those of `from_pretrained`.
---@param name string|table
---@param options? { revision?: string, refresh?: boolean, progress?: boolean }
---@return fun(input: grain.Tensor|string, rate?: integer): grain.Tensor
local function preprocessor(name, options)
   return (hub.read("preprocessor", name, options, read))
end

return { preprocessor = preprocessor }
