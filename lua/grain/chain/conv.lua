-- Convolutional layers.

local Chain = require("grain.chain.base").Chain
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local weights = require "grain.chain.weights"

local padding = check.rule('a whole number of at least 0, a list of them, "same" or "valid"', function(value)
   return value == "same" or value == "valid" or check.margins().test(value)
end)

local PADDING_MODE = check.one_of({ "zeros", "reflect", "replicate", "circular" })

local OPTIONS = {
   stride = check.sizes(),
   padding = padding(),
   dilation = check.sizes(),
   groups = check.count(1),
   flip = check.boolean(),
   channels_last = check.boolean(),
}

--- A convolution over as many spatial axes as its kernel has.
---@class grain.Conv: grain.Chain
---@field rank? integer fixed by the subclasses
---@field transposed? boolean
local Conv = Chain:extend("Conv")

---@param inputs integer
---@param outputs integer
---@param kernel integer|integer[]
---@param options? table the op's, and bias, init and bias_init
function Conv:init(inputs, outputs, kernel, options)
   local who = getmetatable(self).__name
   check.argument(who, "inputs", inputs, check.count())
   check.argument(who, "outputs", outputs, check.count())
   check.argument(who, "kernel", kernel, check.sizes())
   local rules = check.merge(
      OPTIONS,
      self.transposed and { output_padding = check.margins() } or { padding_mode = PADDING_MODE }
   )
   local given, rank = check.options(who, options, check.merge(rules, weights.OPTIONS)), self.rank
   if type(kernel) == "number" and not rank then
      errors.raise(
         "%s: give the kernel one size for each spatial axis, as in { %d, %d }, or use %s2d",
         who,
         kernel,
         kernel,
         self.transposed and "ConvTranspose" or "Conv"
      )
   elseif type(kernel) == "table" and #kernel ~= (rank or #kernel) then
      errors.raise("%s: the kernel must have %d sizes, not %d", who, rank, #kernel)
   elseif inputs % given.groups ~= 0 or outputs % given.groups ~= 0 then
      errors.raise(
         "%s: %d inputs and %d outputs do not both divide into %d groups",
         who,
         inputs,
         outputs,
         given.groups
      )
   end
   ---@type any[]
   local shape = self.transposed and { inputs, outputs / given.groups } or { outputs, inputs / given.groups }
   for axis = 1, rank or #kernel do
      shape[2 + axis] = type(kernel) == "table" and kernel[axis] or kernel
   end
   self.options = {}
   for name in entries(rules) do
      self.options[name] = given[name]
   end
   weights.create(self, shape, outputs, given)
end

--- As in PyTorch, the fans come from the weight's axes, whether or not the layer is transposed.
---@return grain.Chain self
function Conv:reset_parameters()
   members.check_self("reset_parameters", self, Conv)
   local count = self.weight:numel()
   return weights.reset(self, count / self.weight:size(1), count / self.weight:size(2))
end

---@param x grain.Tensor
---@return grain.Tensor
function Conv:forward(x)
   return ops.conv(x, self.weight, self.bias, self.options)
end

--- A transposed convolution. Its weight is inputs x outputs/groups x kernel.
---@class grain.ConvTranspose: grain.Conv
local ConvTranspose = Conv:extend("ConvTranspose")
ConvTranspose.transposed = true

---@param x grain.Tensor
---@return grain.Tensor
function ConvTranspose:forward(x)
   return ops.conv_transpose(x, self.weight, self.bias, self.options)
end

local layers = {}
for name, class in entries({ Conv = Conv, ConvTranspose = ConvTranspose }) do
   layers[name] = class
   for rank = 1, 3 do
      local fixed = ("%s%dd"):format(name, rank)
      layers[fixed] = class:extend(fixed)
      layers[fixed].rank = rank
   end
end
return layers
