-- Invertible functions that know how they stretch volume, for TransformedDistribution.

local by_name = require "grain.core.positional"
local check = require "grain.core.check"
local handles = require "grain.ffi.handles"
local maths = require "grain.distributions.maths"
local ops = require "grain.tensor.ops"

local transforms = {}

--- An invertible function. Call it on a tensor; its field `inv` is the inverse.
---@class grain.Transform
---@field event_dim integer how many of a tensor's last axes it mixes
---@field [string] any
---@overload fun(x: grain.Tensor): grain.Tensor
local methods = {}
local meta = { __name = "Transform" }

local TENSOR = check.tensor()
local TRANSFORM = check.rule("a transform", function(value)
   return getmetatable(value) == meta and rawget(value, "_forward") ~= nil
end)()

--- The kind of rule for one transform or a list of them.
transforms.list = check.list("a transform or a list of them", TRANSFORM.test, 0, true)

local DEFINITION = {
   forward = check.required(check.callable()),
   inverse = check.required(check.callable()),
   log_abs_det_jacobian = check.required(check.callable()),
   event_dim = check.range(0, 12)(0),
   increasing = check.boolean(),
}

--- `shape` is what its parameters broadcast a tensor to. `rising` is a mask or a boolean, if it is monotonic.
--- `domain` and `range` bound its inputs and results, and `steps` are the transforms that it is composed of.
---@param parts table
---@return grain.Transform
local function new(parts)
   return setmetatable(check.merge({ shape = {}, event_dim = 0, domain = false, range = false }, parts), meta)
end

function meta.__call(self, x)
   return (self._forward(check.argument("transform", "x", x, TENSOR)))
end

function meta.__index(self, key)
   if key ~= "inv" then
      return methods[key]
   end
   local steps = self.steps and {}
   for i, step in ipairs(self.steps or {}) do
      steps[#self.steps + 1 - i] = step.inv
   end
   return new(check.merge(self, {
      _forward = self._inverse,
      _inverse = self._forward,
      _log_det = function(y, x)
         return -self._log_det(x, y)
      end,
      domain = self.range,
      range = self.domain,
      steps = steps,
   }))
end

--- log |det dy/dx| for y = transform(x), with one value for each event.
---@param x grain.Tensor
---@param y grain.Tensor
---@return grain.Tensor
function methods:log_abs_det_jacobian(x, y)
   local who = "log_abs_det_jacobian"
   check.argument(who, "self", self, TRANSFORM)
   maths.broadcast(who, check.argument(who, "x", x, TENSOR).shape, check.argument(who, "y", y, TENSOR).shape)
   return (self._log_det(x, y))
end

local public = {}
transforms.public = public

--- A transform of your own, such as a layer of a normalizing flow. `log_abs_det_jacobian(x, y)` gives one
--- value for each event, which is the last `event_dim` axes. `cdf` needs to know whether it is `increasing`.
---@param definition { forward: function, inverse: function, log_abs_det_jacobian: function }
---@return grain.Transform
function public.Transform(definition)
   local own = check.options("Transform", definition, DEFINITION)
   return new({
      _forward = own.forward,
      _inverse = own.inverse,
      _log_det = own.log_abs_det_jacobian,
      event_dim = own.event_dim,
      rising = own.increasing,
   })
end

local operand = check.rule("a tensor or a finite number", function(value)
   return handles.is_tensor(value) or check.number().test(value)
end)
local AFFINE =
   { loc = check.required(operand()), scale = check.required(operand()), event_dim = DEFINITION.event_dim }

---@param value grain.Tensor|number
---@return integer[]
local function shape_of(value)
   return type(value) == "number" and {} or value.shape
end

--- y = loc + scale x.
---@param ... any loc, scale, event_dim
---@return grain.Transform
function public.AffineTransform(...)
   local who = "AffineTransform"
   local own = check.options(who, by_name(who, { "loc", "scale", "event_dim" }, 0, ...), AFFINE)
   local loc, scale, is_number = own.loc, own.scale, type(own.scale) == "number"
   return new({
      _forward = function(x)
         return loc + scale * x
      end,
      _inverse = function(y)
         return (y - loc) / scale
      end,
      _log_det = function(_, y)
         local stretch = is_number and math.log(math.abs(scale)) or scale:abs():log()
         return maths.sum_last(y:zeros_like() + stretch, own.event_dim)
      end,
      event_dim = own.event_dim,
      shape = maths.broadcast(who, shape_of(loc), shape_of(scale)),
      rising = is_number and scale > 0 or not is_number and scale:gt(0),
   })
end

local POSITIVE = { 0, math.huge }

local EXP = new({
   range = POSITIVE,
   _forward = ops.exp,
   _inverse = ops.log,
   _log_det = function(x)
      return x
   end,
   rising = true,
})

-- A draw may round to the end of the range, whose inverse is infinite, so these keep inside it.
local SIGMOID = new({
   range = { 0, 1 },
   _forward = ops.sigmoid,
   _inverse = function(y)
      y = maths.inside_unit(y, 0)
      return y:log() - y:neg():log1p()
   end,
   _log_det = function(x)
      return -x:softplus() - x:neg():softplus()
   end,
   rising = true,
})

local TANH = new({
   range = { -1, 1 },
   _forward = ops.tanh,
   _inverse = function(y)
      y = maths.inside_unit(y, -1)
      return (y:log1p() - y:neg():log1p()) / 2
   end,
   _log_det = function(x)
      return 2 * (math.log(2) - x - (-2 * x):softplus())
   end,
   rising = true,
})

local SOFTPLUS = new({
   range = POSITIVE,
   _forward = ops.softplus,
   _inverse = function(y)
      return y + y:neg():expm1():neg():log()
   end,
   _log_det = function(x)
      return -x:neg():softplus()
   end,
   rising = true,
})

--- y = exp(x).
---@return grain.Transform
function public.ExpTransform()
   return EXP
end

--- y = sigmoid(x).
---@return grain.Transform
function public.SigmoidTransform()
   return SIGMOID
end

--- y = tanh(x).
---@return grain.Transform
function public.TanhTransform()
   return TANH
end

--- y = softplus(x).
---@return grain.Transform
function public.SoftplusTransform()
   return SOFTPLUS
end

local EXPONENT = check.rule("a finite number other than 0", function(value)
   return check.number().test(value) and value ~= 0
end)()

--- y = x ^ exponent, for positive x.
---@param exponent number
---@return grain.Transform
function public.PowerTransform(exponent)
   check.argument("PowerTransform", "exponent", exponent, EXPONENT)
   return new({
      _forward = function(x)
         return x ^ exponent
      end,
      _inverse = function(y)
         return y ^ (1 / exponent)
      end,
      _log_det = function(x, y)
         return (exponent * y / x):abs():log()
      end,
      rising = exponent > 0,
      domain = POSITIVE,
      range = POSITIVE,
   })
end

--- Whether one monotonic function after another rises. Each is a boolean, a mask, or nil for neither.
---@param a any
---@param b any
---@return any
local function rises(a, b)
   if a == nil or b == nil then
      return nil
   elseif type(a) == "boolean" and type(b) == "boolean" then
      return a == b
   end
   return (ops.eq(a, b))
end

--- The transforms one after another.
---@param parts grain.Transform|grain.Transform[]
---@return grain.Transform
function public.ComposeTransform(parts)
   check.argument("ComposeTransform", "parts", parts, transforms.list())
   local list = getmetatable(parts) == meta and { parts } or check.merge(parts)
   local whole = { event_dim = 0, shape = {}, rising = true, steps = {} }
   for _, part in ipairs(list) do
      whole.steps = maths.join(whole.steps, part.steps or { part })
      whole.event_dim, whole.rising =
         math.max(whole.event_dim, part.event_dim), rises(whole.rising, part.rising)
      whole.shape = maths.broadcast("ComposeTransform", whole.shape, part.shape)
   end
   function whole._forward(x)
      for _, part in ipairs(list) do
         x = part(x)
      end
      return x
   end
   function whole._inverse(y)
      for i = #list, 1, -1 do
         y = list[i]._inverse(y)
      end
      return y
   end
   function whole._log_det(x)
      local total = maths.sum_last(x:zeros_like(), whole.event_dim)
      for _, part in ipairs(list) do
         local y = part(x)
         total, x = total + maths.sum_last(part._log_det(x, y), whole.event_dim - part.event_dim), y
      end
      return total
   end
   return new(whole)
end

return transforms
