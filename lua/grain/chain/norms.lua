-- Normalisation layers. Each weight starts as ones, and each bias as zeros.

local Chain = require("grain.chain.base").Chain
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local init = require "grain.init"
local initializer = require "grain.chain.initializer"
local members = require "grain.chain.members"
local op_layer = require "grain.chain.op_layer"
local ops = require "grain.tensor.ops"

local EPS = check.nonnegative(1e-5)

---@param layer grain.Chain
---@param shape integer|integer[]
---@param weighted boolean
---@param biased boolean
local function create_affine(layer, shape, weighted, biased)
   layer.weight = weighted and members.parameter(initializer.full(shape, 1)) or nil
   layer.bias = weighted and biased and members.parameter(initializer.full(shape, 0)) or nil
end

local FIRST_VALUES =
   { weight = init.ones, bias = init.zeros, running_mean = init.zeros, running_var = init.ones }

---@class grain.Norm: grain.Chain
local Norm = Chain:extend("Norm")

--- Also resets the running statistics.
---@return grain.Chain self
function Norm:reset_parameters()
   members.check_self("reset_parameters", self, Norm)
   for name, reset in entries(FIRST_VALUES) do
      if self[name] then
         reset(self[name])
      end
   end
   return self
end

---@param layer grain.Chain
---@param shape integer|integer[]
---@param options table?
---@param rules table<string, grain.Rule>
local function init_last_axes(layer, shape, options, rules)
   local who = getmetatable(layer).__name
   check.argument(who, "normalized_shape", shape, check.sizes())
   local given = check.options(who, options, check.merge(rules, { elementwise_affine = check.boolean(true) }))
   layer.normalized_shape = type(shape) == "table" and { unpack(shape) } or { shape }
   layer.eps = given.eps
   create_affine(layer, shape, given.elementwise_affine, given.bias)
end

--- Normalises the last axes to mean 0 and variance 1.
---@class grain.LayerNorm: grain.Norm
local LayerNorm = Norm:extend("LayerNorm")

---@param shape integer|integer[] of the last axes
---@param options? table eps, elementwise_affine, bias
function LayerNorm:init(shape, options)
   init_last_axes(self, shape, options, { eps = EPS, bias = check.boolean(true) })
end

---@param x grain.Tensor
---@return grain.Tensor
function LayerNorm:forward(x)
   return ops.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)
end

--- Divides the last axes by their root mean square.
---@class grain.RMSNorm: grain.Norm
local RMSNorm = Norm:extend("RMSNorm")

---@param shape integer|integer[] of the last axes
---@param options? table eps, elementwise_affine
function RMSNorm:init(shape, options)
   init_last_axes(self, shape, options, { eps = check.nonnegative() })
end

---@param x grain.Tensor
---@return grain.Tensor
function RMSNorm:forward(x)
   return ops.rms_norm(x, self.normalized_shape, self.weight, self.eps)
end

--- Normalises each group of channels, in each sample, to mean 0 and variance 1.
---@class grain.GroupNorm: grain.Norm
local GroupNorm = Norm:extend("GroupNorm")

---@param groups integer
---@param channels integer
---@param options? table eps, affine
function GroupNorm:init(groups, channels, options)
   check.argument("GroupNorm", "groups", groups, check.count())
   check.argument("GroupNorm", "channels", channels, check.count())
   local given = check.options("GroupNorm", options, { eps = EPS, affine = check.boolean(true) })
   if channels % groups ~= 0 then
      errors.raise("GroupNorm: %d channels do not divide into %d groups", channels, groups)
   end
   self.groups, self.eps = groups, given.eps
   create_affine(self, channels, given.affine, true)
end

---@param x grain.Tensor
---@return grain.Tensor
function GroupNorm:forward(x)
   return ops.group_norm(x, self.groups, self.weight, self.bias, self.eps)
end

local layers = { LayerNorm = LayerNorm, RMSNorm = RMSNorm, GroupNorm = GroupNorm }

--- Defines a layer for inputs of any rank, and PyTorch's names for it. It uses its input's own
--- statistics in training mode, and also whenever it tracks none.
---@param name string
---@param op function
---@param by_default boolean whether it has a weight, a bias and running statistics
local function define_tracking(name, op, by_default)
   local class = Norm:extend(name)
   local rules = {
      eps = EPS,
      momentum = check.fraction(0.1),
      affine = check.boolean(by_default),
      track_running_stats = check.boolean(by_default),
   }

   function class:init(channels, options)
      local who = getmetatable(self).__name
      check.argument(who, "channels", channels, check.count())
      local given = check.options(who, options, rules)
      self.eps, self.momentum = given.eps, given.momentum
      create_affine(self, channels, given.affine, true)
      if given.track_running_stats then
         self.running_mean = members.buffer(ops.zeros(channels))
         self.running_var = members.buffer(ops.ones(channels))
      end
   end

   function class:forward(x)
      local own = self.training or not self.running_mean
      return op(x, self.running_mean, self.running_var, self.weight, self.bias, own, self.momentum, self.eps)
   end

   for _, alias in ipairs({ name .. "1d", name .. "2d", name .. "3d" }) do
      layers[alias] = class:extend(alias)
   end
   layers[name] = class
end

define_tracking("BatchNorm", ops.batch_norm, true)
define_tracking("InstanceNorm", ops.instance_norm, false)

local axes = check.list("an axis or a list of axes", check.integer().test, 0, true)

layers.Normalize = op_layer("Normalize", {
   op = ops.normalize,
   arguments = { "p", "axis" },
   options = { p = check.any_number(), axis = axes(), eps = check.nonnegative() },
})

layers.LocalResponseNorm = op_layer("LocalResponseNorm", {
   op = ops.local_response_norm,
   arguments = { "size", "alpha", "beta", "k" },
   options = {
      size = check.required(check.count()),
      alpha = check.number(),
      beta = check.number(),
      k = check.number(),
   },
})

return layers
