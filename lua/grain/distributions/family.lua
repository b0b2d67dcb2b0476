-- The base of all distributions: their parameters, shapes and methods.
--
-- Nothing here or in a family reads a tensor's values, so distributions work under `compile` and `vmap`.

local autograd = require "grain.autograd.autograd"
local by_name = require "grain.core.positional"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local maths = require "grain.distributions.maths"
local ops = require "grain.tensor.ops"
local plans = require "grain.ffi.plans"
local tables = require "grain.tensor.tables"
local upcalls = require "grain.core.upcalls"

local is_tensor = handles.is_tensor

local family = {}

---@class grain.DistributionParameter
---@field [1] string its name
---@field [2] string|grain.Rule a tensor's constraint, or the rule for another kind of value
---@field axes? integer how many of its last axes are not the batch's
---@field default? number
---@field is_shared? boolean it is not expanded to the batch's shape

--- The functions take the distribution first. The two that draw also take the whole shape of their result.
---@class grain.DistributionFamily
---@field name string
---@field parameters grain.DistributionParameter[]
---@field one_of? string[] the parameters of which exactly one must be given
---@field start? fun(self: any) completes a new distribution
---@field cancels? boolean its formulas subtract terms that grow with the parameters, so they run in float64
---@field outside? function gives a mask of the values that are impossible, and a value that is not
---@field fields table<string, fun(self: any): grain.Tensor> such as `mean`, computed when they are read
---@field [string] any log_prob, and any of sample, rsample, entropy, cdf, icdf, expand and divergence

---@type table<table, grain.DistributionFamily>
local by_metatable = {}
---@type table<function, grain.DistributionFamily>
family.by_constructor = {}

---@param value any
---@return grain.DistributionFamily
function family.of(value)
   local own = by_metatable[getmetatable(value)]
   return own and rawget(value, "event_shape") and own
end

--- The kind of rule for an argument that must be a distribution.
family.distribution = check.rule("a distribution", family.of)

local DISTRIBUTION = family.distribution()
local SHAPE = check.list("a list of sizes", check.whole().test)()

--- The kind of rule for a parameter or a value.
family.values = check.rule("a tensor, a number or a list of numbers", function(value)
   return is_tensor(value)
      or (type(value) == "number" and value == value)
      or (check.is_plain(value) and value[1] ~= nil)
end)

local VALUES = family.values()

---@param value any
---@param like { dtype: string, device: string }
---@return grain.Tensor
local function as_tensor(value, like)
   if type(value) == "number" then
      return (ops.full({}, value, like))
   elseif not is_tensor(value) then
      return (tables.to_tensor(value, like.dtype):to(like.device))
   end
   return value.dtype:find("float") and value or value:to(like.dtype)
end

--- Raises unless every element meets a constraint of runtime/ops/random/constraints.c. An exported model has
--- no such checks.
---@param who string
---@param name string
---@param x grain.Tensor
---@param constraint string
function family.check(who, name, x, constraint)
   if upcalls.tracer and not plans.is_tracing() then
      return
   end
   local ok, problem = pcall(ops.check_constraint, x, constraint)
   local cause = not ok and tostring(problem):match("a parameter (must .*)")
   if cause then
      errors.raise("%s: '%s' %s", who, name, cause)
   end
   errors.propagate(ok, problem)
end

--- The same distribution with float64 parameters.
---@param self grain.Distribution
---@return grain.Distribution
function family.widened(self)
   local copy = check.merge(self, { dtype = "float64" })
   for _, parameter in ipairs(family.of(self).parameters) do
      copy[parameter[1]] = self[parameter[1]]:to("float64")
   end
   return setmetatable(copy, getmetatable(self))
end

--- The dtype of a result that was computed in float64 from two distributions or tensors.
---@param a { dtype: string }
---@param b { dtype: string }
---@return string
function family.result_dtype(a, b)
   local is_wide = a.dtype == "float64" or b.dtype == "float64"
   return a.dtype == b.dtype and a.dtype or is_wide and "float64" or "float32"
end

-- Methods --------------------------------------------------------------------------------------

--- A batch of distributions of one family. Its parameters are fields too.
---@class grain.Distribution
---@field batch_shape integer[] of the distributions
---@field event_shape integer[] of one draw from one of them
---@field has_rsample boolean
---@field mean grain.Tensor
---@field variance grain.Tensor
---@field stddev grain.Tensor
---@field mode grain.Tensor
---@field [string] any
local methods = {}

---@param compute fun(self: grain.Distribution, x?: grain.Tensor): grain.Tensor
---@return function
local function in_float64(compute)
   return function(self, x)
      return (compute(family.widened(self), x and x:to("float64")):to(family.result_dtype(self, x or self)))
   end
end

---@param self grain.Distribution
---@param name string
---@return function
local function formula(self, name)
   local own = family.of(check.argument(name, "self", self, DISTRIBUTION))
   local compute = own[name] or errors.raise("%s: %s has no formula for it", name, own.name)
   return own.cancels and in_float64(compute) or compute
end

--- The shape of some draws, whose own is a list or separate numbers.
---@param who string
---@param self grain.Distribution
---@param ... any
---@return integer[]
local function shape_of_draws(who, self, ...)
   local shape = type((...)) == "table" and select("#", ...) == 1 and (...) or { ... }
   return maths.join(check.argument(who, "shape", shape, SHAPE), self.batch_shape, self.event_shape)
end

--- Draws values, with no gradient. Their shape is the given one, then the batch's, then the event's.
---@param ... integer|integer[]
---@return grain.Tensor
function methods:sample(...)
   local own = family.of(check.argument("sample", "self", self, DISTRIBUTION))
   return (autograd.no_grad(own.sample or own.rsample, self, shape_of_draws("sample", self, ...)))
end

--- As `sample`, but gradients flow from the values to the parameters: the reparameterisation trick.
---@param ... integer|integer[]
---@return grain.Tensor
function methods:rsample(...)
   if not check.argument("rsample", "self", self, DISTRIBUTION).has_rsample then
      errors.raise("rsample: the draws of this %s have no gradient; use sample", family.of(self).name)
   end
   return (family.of(self).rsample(self, shape_of_draws("rsample", self, ...)))
end

--- A value for a method, as a floating-point tensor that ends in the event's shape.
---@param who string
---@param self grain.Distribution
---@param value any
---@return grain.Tensor
local function checked(who, self, value)
   local x =
      as_tensor(check.argument(who, "value", value, VALUES), { dtype = self.dtype, device = self.device })
   local batch, event = maths.split(x.shape, math.min(#self.event_shape, x.ndim))
   if tables.shape_text(event) ~= tables.shape_text(self.event_shape) then
      errors.raise(
         "%s: a value of shape %s does not end in the event's shape, %s",
         who,
         tables.shape_text(x.shape),
         tables.shape_text(self.event_shape)
      )
   end
   maths.broadcast(who, batch, self.batch_shape)
   return x
end

--- The logarithm of the density or the probability of each value. It is -inf for an impossible one.
---@param value grain.Tensor|number|number[]
---@return grain.Tensor
function methods:log_prob(value)
   local log_prob, x = formula(self, "log_prob"), checked("log_prob", self, value)
   if not family.of(self).outside then
      return (log_prob(self, family.of(self).takes_indices and is_tensor(value) and value or x))
   end
   -- A possible value stands in for the others, whose NaNs would otherwise reach the gradients.
   local is_outside, stand_in = family.of(self).outside(self, x)
   local inside = ops.where(#self.event_shape > 0 and is_outside:unsqueeze(-1) or is_outside, stand_in, x)
   return (ops.where(is_outside, -math.huge, log_prob(self, inside)))
end

--- The entropy of each distribution of the batch, in nats.
---@return grain.Tensor
function methods:entropy()
   return (formula(self, "entropy")(self))
end

--- The probability of a draw that is at most each value.
---@param value grain.Tensor|number|number[]
---@return grain.Tensor
function methods:cdf(value)
   return (formula(self, "cdf")(self, checked("cdf", self, value)))
end

--- The inverse of `cdf`: the quantile of each probability.
---@param value grain.Tensor|number|number[]
---@return grain.Tensor
function methods:icdf(value)
   local icdf, p = formula(self, "icdf"), checked("icdf", self, value)
   family.check("icdf", "value", p, "probability")
   return (icdf(self, p))
end

--- The same distributions, repeated to fill a larger batch shape.
---@param shape integer[]
---@return grain.Distribution
function methods:expand(shape)
   local own = family.of(check.argument("expand", "self", self, DISTRIBUTION))
   local found = maths.broadcast("expand", self.batch_shape, check.argument("expand", "shape", shape, SHAPE))
   if tables.shape_text(found) ~= tables.shape_text(shape) then
      errors.raise(
         "expand: a batch of shape %s does not fit shape %s",
         tables.shape_text(self.batch_shape),
         tables.shape_text(shape)
      )
   elseif own.expand then
      return (own.expand(self, shape))
   end
   local copy = check.merge(self, { batch_shape = found })
   for _, parameter in ipairs(own.parameters) do
      local x = rawget(self, parameter[1])
      if is_tensor(x) then
         copy[parameter[1]] =
            x:expand(maths.join(shape, (select(2, maths.split(x.shape, parameter.axes or 0)))))
      end
   end
   return setmetatable(copy, getmetatable(self))
end

-- Families -------------------------------------------------------------------------------------

--- Where no option says, numbers and lists take the dtype and device of the other parameters.
---@param own grain.DistributionFamily
---@param given table
---@return { dtype: string, device: string }
local function common_type(own, given)
   local dtype, device = given.dtype, given.device
   for _, parameter in ipairs(own.parameters) do
      local x = given[parameter[1]]
      if is_tensor(x) or family.of(x) then
         device = device or x.device
         dtype = dtype or x.dtype:find("float") and x.dtype or nil
      end
   end
   if dtype and not dtype:find("float") then
      errors.raise("%s: the dtype must be floating-point, not %s", own.name, dtype)
   end
   return { dtype = dtype or "float32", device = device or "cpu" }
end

--- The checked parameters, with the tensors among them broadcast to one batch.
---@param own grain.DistributionFamily
---@param given table
---@return table
local function fields_from(own, given)
   local like, shape, events = common_type(own, given), {}, {}
   local self = check.merge(given, like, { has_rsample = own.rsample ~= nil, event_shape = {} })
   for _, parameter in ipairs(own.parameters) do
      local name, constraint, axes = parameter[1], parameter[2], parameter.axes or 0
      if type(constraint) == "string" and given[name] ~= nil then
         local x = as_tensor(given[name], like)
         self[name] = (given.dtype or given.device) and x:to(like.dtype, like.device) or x
         if x.ndim < axes or (axes > 0 and x:size(-1) == 0) then
            errors.raise(
               "%s: '%s' must hold %s, but has shape %s",
               own.name,
               name,
               axes == 1 and "vectors" or "matrices",
               tables.shape_text(x.shape)
            )
         end
         family.check(own.name, name, x, constraint)
         local batch, event = maths.split(x.shape, axes)
         shape, events[name] =
            maths.broadcast(own.name, shape, batch), not parameter.is_shared and event or nil
      end
   end
   for _, name in ipairs(check.names(events)) do
      local whole = maths.join(shape, events[name])
      if tables.shape_text(whole) ~= tables.shape_text(self[name].shape) then
         self[name] = self[name]:expand(whole)
      end
   end
   self.batch_shape = shape
   return self
end

local STATISTICS = { mean = true, variance = true, mode = true }

---@param own grain.DistributionFamily
---@return table
local function metatable_of(own)
   local meta = { __name = own.name }
   function meta.__index(self, key)
      if key == "stddev" then
         return self.variance:sqrt()
      elseif STATISTICS[key] and not own.fields[key] then
         errors.raise("%s has no formula for its %s", own.name, key)
      end
      return methods[key] or own.fields[key] and own.fields[key](self)
   end
   function meta.__tostring(self)
      local event = self.event_shape[1] and ", events " .. tables.shape_text(self.event_shape) or ""
      return ("%s(batch %s%s)"):format(own.name, tables.shape_text(self.batch_shape), event)
   end
   by_metatable[meta] = own
   return meta
end

--- Returns the constructor of a family. It takes the parameters in order, or by name in a last table.
---@param own grain.DistributionFamily
---@return fun(...: any): grain.Distribution
function family.define(own)
   local meta, positional, rules = metatable_of(own), {}, { dtype = check.string(), device = check.string() }
   local alternatives = check.set_of(own.one_of or {})
   for i, parameter in ipairs(own.parameters) do
      local name, rule = parameter[1], parameter[2]
      positional[i] = name
      rules[name] = type(rule) == "table" and rule or family.values(parameter.default)
      rules[name].required = not alternatives[name] and rules[name].default == nil
   end
   own.positional = positional
   local function new(...)
      local given, count = check.options(own.name, by_name(own.name, positional, 0, ...), rules), 0
      for _, name in ipairs(own.one_of or {}) do
         count = count + (given[name] and 1 or 0)
      end
      if own.one_of and count ~= 1 then
         errors.raise("%s: give exactly one of '%s'", own.name, table.concat(own.one_of, "', '"))
      end
      local self = setmetatable(fields_from(own, given), meta)
      if own.start then
         own.start(self)
      end
      return self
   end
   family.by_constructor[new] = own
   return new
end

return family
