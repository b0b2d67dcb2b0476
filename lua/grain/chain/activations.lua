-- The activations as chains.

local Chain = require("grain.chain.base").Chain
local check = require "grain.core.check"
local members = require "grain.chain.members"
local op_layer = require "grain.chain.op_layer"
local ops = require "grain.tensor.ops"

local chains = {}

--- Each of the rest is an option's name and rule, in the order that the constructor takes them.
---@param name string
---@param op function
---@param ... table
local function define(name, op, ...)
   local layer = { op = op, arguments = {}, options = {} }
   for i, option in ipairs({ ... }) do
      layer.arguments[i], layer.options[option[1]] = option[1], option[2]
   end
   chains[name] = op_layer(name, layer)
end

local NUMBER, AXIS = check.number(), { "axis", check.integer() }

define("ReLU", ops.relu)
define("LeakyReLU", ops.leaky_relu, { "negative_slope", NUMBER })
define("ELU", ops.elu, { "alpha", NUMBER })
define("SELU", ops.selu)
define("GELU", ops.gelu, { "approximate", check.one_of({ "none", "tanh" }) })
define("SiLU", ops.silu)
define("ReLU6", ops.relu6)
define("CELU", ops.celu, { "alpha", NUMBER })
define("Mish", ops.mish)
define("GLU", ops.glu, AXIS)
define("Hardsigmoid", ops.hardsigmoid)
define("Hardswish", ops.hardswish)
define("Softplus", ops.softplus, { "beta", NUMBER }, { "threshold", NUMBER })
define("Hardtanh", ops.hardtanh, { "min_val", NUMBER }, { "max_val", NUMBER })
define("LogSigmoid", ops.log_sigmoid)
define("Sigmoid", ops.sigmoid)
define("Tanh", ops.tanh)
define("Softmax", ops.softmax, AXIS)
define("LogSoftmax", ops.log_softmax, AXIS)
define("RReLU", ops.rrelu, { "lower", NUMBER }, { "upper", NUMBER })

--- Draws its slopes only in training mode.
---@param x grain.Tensor
---@return grain.Tensor
function chains.RReLU:forward(x)
   return ops.rrelu(x, self.options.lower, self.options.upper, self.training)
end

--- A leaky ReLU that learns its slope: one, or one for each channel on the second axis.
---@class grain.PReLU: grain.Chain
local PReLU = Chain:extend("PReLU")
chains.PReLU = PReLU

---@param channels? integer|table
---@param options? { init: number } the slope to start from
function PReLU:init(channels, options)
   if options == nil and check.is_plain(channels) then
      channels, options = nil, channels --[[@as table]]
   end
   self.options = check.options("PReLU", options, { init = check.number(0.25) })
   self.weight = members.parameter(ops.zeros(check.argument("PReLU", "channels", channels, check.count(1))))
   self:reset_parameters()
end

---@return grain.Chain self
function PReLU:reset_parameters()
   self.weight:detach():fill_(self.options.init)
   return self
end

---@param x grain.Tensor
---@return grain.Tensor
function PReLU:forward(x)
   return ops.prelu(x, self.weight)
end

return chains
