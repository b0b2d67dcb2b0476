-- Clipping gradients in place. Neither function reads a value, so both can be compiled.

local check = require "grain.core.check"
local groups = require "grain.optim.groups"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"

local clip = {}

local unbounded = check.rule("a number above 0, or math.huge", function(value)
   return type(value) == "number" and value > 0
end)
local LIMIT, NORM = unbounded(), { norm_type = unbounded(2) }

---@param who string
---@param params any
---@return grain.Tensor[]
local function parameters_of(who, params)
   return optimizer.OPTIMIZER.test(params) and optimizer.parameters(params) or groups.parameters(who, params)
end

--- Scales the gradients so that their total norm is at most `max_norm`. Returns the norm before clipping.
---@param params any a chain, a tensor, a list of those, or an optimizer
---@param max_norm number
---@param options? { norm_type?: number }
---@return grain.Tensor
function clip.clip_grad_norm(params, max_norm, options)
   local who = "clip_grad_norm"
   local parameters, limit = parameters_of(who, params), check.argument(who, "max_norm", max_norm, LIMIT)
   return (ops.clip_grad_norm(parameters, limit, check.options(who, options, NORM).norm_type))
end

--- Clamps each element of the gradients between `-clip_value` and `clip_value`.
---@param params any a chain, a tensor, a list of those, or an optimizer
---@param clip_value number
function clip.clip_grad_value(params, clip_value)
   local who = "clip_grad_value"
   ops.clip_grad_value(parameters_of(who, params), check.argument(who, "clip_value", clip_value, LIMIT))
end

return clip
