-- Converters for Torch7's modules that become grain's own layers.
--
-- Torch7 gives widths before heights. Older files lack the newer fields, so most have a fallback.

local chain = require "grain.chain"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local fields = require "grain.torch7.fields"

local converters = {}

---@param module table
---@return boolean
local function has_bias(module)
   local bias = fields.optional(module, "bias", check.tensor())
   return bias ~= nil and bias:numel() > 0
end

--- The options of a layer whose values will be replaced, so that it draws no random numbers.
---@param module table
---@param options? table
---@return table
local function blank(module, options)
   local bias = has_bias(module)
   return check.merge({ bias = bias, init = "zeros", bias_init = bias and "zeros" or nil }, options)
end

---@param layer grain.Chain
---@param weight grain.Tensor
---@param module table
---@param conversion grain.Torch7Conversion
---@return grain.Chain layer
local function filled(layer, weight, module, conversion)
   conversion:take(layer, "weight", weight)
   if layer.bias then
      conversion:take(layer, "bias", module.bias)
   end
   return layer
end

function converters.Linear(module, conversion)
   local weight = fields.tensor(module, "weight"):transpose(1, 2)
   return filled(chain.Linear(weight:size(1), weight:size(2), blank(module)), weight, module, conversion)
end

function converters.LookupTable(module, conversion)
   local weight, padding = fields.tensor(module, "weight"), fields.get(module, "paddingValue", check.whole(0))
   if module.maxNorm then
      errors.raise("grain's Embedding has no maxNorm")
   end
   local options = { init = "zeros", padding_index = padding > 0 and padding - 1 or nil }
   return filled(chain.Embedding(weight:size(1), weight:size(2), options), weight, module, conversion)
end

function converters.PReLU(module, conversion)
   local weight = fields.tensor(module, "weight")
   return filled(chain.PReLU(weight:numel()), weight, module, conversion)
end

local SPATIAL, VOLUMETRIC = { "H", "W" }, { "T", "H", "W" }
local COUNT = check.count()

--- The fields such as kH and kW, in the order of the axes.
---@param module table
---@param axes string[]
---@param prefix string
---@param fallback? integer
---@return integer[]
local function sizes(module, axes, prefix, fallback)
   local list = {}
   for i, axis in ipairs(axes) do
      list[i] = module[prefix .. axis] or fallback or errors.raise("it has no %s%s", prefix, axis)
   end
   return list
end

---@param class table
---@param axes string[]
---@return function
local function convolution(class, axes)
   return function(module, conversion)
      local inputs, outputs =
         fields.get(module, "nInputPlane", COUNT), fields.get(module, "nOutputPlane", COUNT)
      local kernel, groups = sizes(module, axes, "k"), fields.get(module, "groups", check.count(1))
      local options = blank(module, {
         stride = sizes(module, axes, "d", 1),
         padding = sizes(module, axes, "pad", module.padding or 0),
         dilation = sizes(module, axes, "dilation", 1),
         output_padding = class.transposed and sizes(module, axes, "adj", 0) or nil,
         groups = groups,
      })
      -- The weight may be stored flattened. This checks the sizes before the layer takes memory for them.
      local weight = fields.tensor(module, "weight"):reshape(inputs * outputs / groups, unpack(kernel))
      return filled(class(inputs, outputs, kernel, options), weight, module, conversion)
   end
end

converters.SpatialConvolution = convolution(chain.Conv2d, SPATIAL)
converters.SpatialConvolutionMM = converters.SpatialConvolution
converters.SpatialDilatedConvolution = converters.SpatialConvolution
converters.SpatialFullConvolution = convolution(chain.ConvTranspose2d, SPATIAL)
converters.VolumetricConvolution = convolution(chain.Conv3d, VOLUMETRIC)

--- It takes batch x time x features, and each row of its weight is `kW` frames.
function converters.TemporalConvolution(module, conversion)
   local inputs, outputs = module.inputFrameSize, module.outputFrameSize
   local weight = fields.tensor(module, "weight"):reshape(outputs, module.kW, inputs):transpose(2, 3)
   local options = blank(module, { stride = module.dW, padding = module.padH, channels_last = true })
   return filled(chain.Conv1d(inputs, outputs, module.kW, options), weight, module, conversion)
end

--- Its first version kept `running_std`, which despite its name is 1 / sqrt(variance + eps).
function converters.BatchNormalization(module, conversion)
   local mean, eps = fields.tensor(module, "running_mean"), fields.get(module, "eps", check.number(1e-5))
   local variance = module.running_var or fields.tensor(module, "running_std"):to("float64") ^ -2 - eps
   local affine = module.affine ~= false and module.weight ~= nil
   local layer = chain.BatchNorm(mean:numel(), { eps = eps, momentum = module.momentum, affine = affine })
   conversion:take(layer, "running_mean", mean)
   conversion:take(layer, "running_var", variance)
   return affine and filled(layer, module.weight, module, conversion) or layer
end

converters.SpatialBatchNormalization = converters.BatchNormalization
converters.VolumetricBatchNormalization = converters.BatchNormalization

---@param module table
---@param axes string[]
---@return table
local function window(module, axes)
   return {
      kernel_size = sizes(module, axes, "k"),
      stride = sizes(module, axes, "d"),
      padding = sizes(module, axes, "pad", 0),
      ceil_mode = module.ceil_mode,
   }
end

function converters.SpatialMaxPooling(module)
   return chain.MaxPool2d(window(module, SPATIAL))
end

function converters.VolumetricMaxPooling(module)
   return chain.MaxPool3d(window(module, VOLUMETRIC))
end

--- nn's first version summed, and has no field `divide`. cudnn's never had one.
function converters.SpatialAveragePooling(module)
   if not module.divide and module._class == "nn.SpatialAveragePooling" then
      return chain.SumPool(window(module, SPATIAL))
   end
   local counts = module.count_include_pad ~= false and not tostring(module.mode):find("EXCLUDE")
   return chain.AvgPool2d(check.merge(window(module, SPATIAL), { count_include_pad = counts }))
end

local PLAIN = {
   ELU = { chain.ELU, "alpha" },
   HardTanh = { chain.Hardtanh, "min_val", "max_val" },
   LeakyReLU = { chain.LeakyReLU, "negval" },
   LogSigmoid = { chain.LogSigmoid },
   ReLU = { chain.ReLU },
   RReLU = { chain.RReLU, "lower", "upper" },
   Sigmoid = { chain.Sigmoid },
   SoftPlus = { chain.Softplus, "beta", "threshold" },
   SpatialCrossMapLRN = { chain.LocalResponseNorm, "size", "alpha", "beta", "k" },
   Tanh = { chain.Tanh },
   Contiguous = { chain.Identity },
   Copy = { chain.Identity },
   Identity = { chain.Identity },
}

for name, recipe in entries(PLAIN) do
   converters[name] = function(module)
      local arguments = {}
      for i = 2, #recipe do
         arguments[i - 1] = module[recipe[i]]
      end
      return recipe[1](unpack(arguments, 1, #recipe - 1))
   end
end

function converters.ReLU6()
   return chain.Hardtanh(0, 6)
end

function converters.SpatialAdaptiveMaxPooling(module)
   return chain.AdaptiveMaxPool2d(sizes(module, SPATIAL, ""))
end

function converters.SpatialAdaptiveAveragePooling(module)
   return chain.AdaptiveAvgPool2d(sizes(module, SPATIAL, ""))
end

function converters.SpatialUpSamplingNearest(module)
   return chain.Upsample({ scale_factor = module.scale_factor, mode = "nearest" })
end

return converters
