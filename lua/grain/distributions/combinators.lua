-- Distributions that are made of others: Independent, MixtureSameFamily and TransformedDistribution.

local Categorical = require("grain.distributions.categorical").Categorical
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local family = require "grain.distributions.family"
local finfo = require("grain.tensor.limits").finfo
local maths = require "grain.distributions.maths"
local modes = require "grain.ffi.modes"
local ops = require "grain.tensor.ops"
local private_state = require "grain.core.private_state"
local scopes = require "grain.tensor.scope"
local tables = require "grain.tensor.tables"
local transforms = require "grain.distributions.transforms"
local upcalls = require "grain.core.upcalls"

local combinators = {}

--- The leading part of a shape of draws, which is not the batch's or the event's.
---@param self grain.Distribution
---@param shape integer[]
---@return integer[]
local function sample_shape(self, shape)
   return (maths.split(shape, #self.batch_shape + #self.event_shape))
end

--- The fields that are those of the distribution's base.
local OF_BASE = {}
for _, name in ipairs({ "mean", "variance", "mode" }) do
   OF_BASE[name] = function(self)
      return self.base_dist[name]
   end
end

combinators.Independent = family.define({
   name = "Independent",
   parameters = { { "base_dist", family.distribution() }, { "reinterpreted_batch_ndims", check.whole() } },
   takes_indices = true,
   start = function(self)
      local base, count = self.base_dist, self.reinterpreted_batch_ndims
      if count > #base.batch_shape then
         errors.raise(
            "Independent: a batch of shape %s does not have %d axes",
            tables.shape_text(base.batch_shape),
            count
         )
      end
      local batch, event = maths.split(base.batch_shape, count)
      self.batch_shape, self.event_shape, self.has_rsample =
         batch, maths.join(event, base.event_shape), base.has_rsample
   end,
   sample = function(self, shape)
      return self.base_dist:sample(sample_shape(self, shape))
   end,
   rsample = function(self, shape)
      return self.base_dist:rsample(sample_shape(self, shape))
   end,
   log_prob = function(self, x)
      return maths.sum_last(self.base_dist:log_prob(x), self.reinterpreted_batch_ndims)
   end,
   entropy = function(self)
      return maths.sum_last(self.base_dist:entropy(), self.reinterpreted_batch_ndims)
   end,
   expand = function(self, shape)
      local count = self.reinterpreted_batch_ndims
      local _, event = maths.split(self.base_dist.batch_shape, count)
      return combinators.Independent(self.base_dist:expand(maths.join(shape, event)), count)
   end,
   fields = OF_BASE,
})

-- Mixtures -------------------------------------------------------------------------------------

local CATEGORICAL = check.rule("a Categorical", function(value)
   return family.of(value) == family.by_constructor[Categorical]
end)

--- `x` with axes of size 1 for the event's.
---@param self grain.Distribution
---@param x grain.Tensor
---@return grain.Tensor
local function over_events(self, x)
   for _ in ipairs(self.event_shape) do
      x = x:unsqueeze(-1)
   end
   return x
end

--- The axis of the components, in a tensor that ends in the event's shape.
---@param self grain.Distribution
---@return integer
local function component_axis(self)
   return -1 - #self.event_shape
end

--- The mean of the components' values, by their weights.
---@param self grain.Distribution
---@param values grain.Tensor
---@return grain.Tensor
local function weighted(self, values)
   return (over_events(self, self.mixture_distribution.probs) * values):sum(component_axis(self))
end

combinators.MixtureSameFamily = family.define({
   name = "MixtureSameFamily",
   parameters = {
      { "mixture_distribution", CATEGORICAL() },
      { "component_distribution", family.distribution() },
   },
   takes_indices = true,
   start = function(self)
      local who, mixture, components =
         "MixtureSameFamily", self.mixture_distribution, self.component_distribution
      local count, shape = mixture.logits:size(-1), components.batch_shape
      if shape[#shape] ~= count then
         errors.raise(
            "%s: there are %d weights, but the components' batch has shape %s",
            who,
            count,
            tables.shape_text(shape)
         )
      end
      self.batch_shape = maths.broadcast(who, mixture.batch_shape, (maths.split(shape, 1)))
      self.event_shape, self.dtype = components.event_shape, components.dtype
      self.mixture_distribution = mixture:expand(self.batch_shape)
      self.component_distribution = components:expand(maths.join(self.batch_shape, { count }))
   end,
   sample = function(self, shape)
      local draws, axis = sample_shape(self, shape), component_axis(self)
      local chosen = over_events(self, self.mixture_distribution:sample(draws):unsqueeze(-1))
      local index = chosen:expand(maths.join(draws, self.batch_shape, { 1 }, self.event_shape))
      return self.component_distribution:sample(draws):gather(axis, index):squeeze(axis)
   end,
   log_prob = function(self, x)
      local each = self.component_distribution:log_prob(x:unsqueeze(component_axis(self)))
      return (each + self.mixture_distribution.logits):logsumexp(-1)
   end,
   cdf = function(self, x)
      return weighted(self, self.component_distribution:cdf(x:unsqueeze(component_axis(self))))
   end,
   expand = function(self, shape)
      return combinators.MixtureSameFamily(
         self.mixture_distribution:expand(shape),
         self.component_distribution
      )
   end,
   fields = {
      mean = function(self)
         return weighted(self, self.component_distribution.mean)
      end,
      variance = function(self)
         local components = self.component_distribution
         local offsets = components.mean - self.mean:unsqueeze(component_axis(self))
         return weighted(self, components.variance + offsets:square())
      end,
   },
})

-- Transformed distributions --------------------------------------------------------------------

--- The probabilities as they are where the transform rises, and their complements where it falls.
---@param who string
---@param self grain.Distribution
---@param p grain.Tensor
---@return grain.Tensor
local function oriented(who, self, p)
   local rising = self.transform.rising
   if rising == nil or self.event_shape[1] then
      errors.raise("%s: the transforms must each be an increasing or decreasing function of one number", who)
   end
   return rising == true and p or rising == false and 1 - p or ops.where(rising, p, 1 - p)
end

--- Which values a transform cannot give, and the values with one that it can in their place. A draw may round
--- to an end of a finite range, and undoing later steps may take it a little past. Those count as inside.
---@param step grain.Transform
---@param y grain.Tensor
---@param is_last boolean
---@return grain.Tensor, grain.Tensor
local function outside_range(step, y, is_last)
   local low, high = unpack(step.range)
   local slack = is_last and 0 or 8 * finfo(y.dtype).eps
   local is_outside = high == math.huge and y:le(low) or y:lt(low - slack):logical_or(y:gt(high + slack))
   return is_outside, ops.where(is_outside, 0.5, y)
end

--- What each distribution remembers. It is private, since `compile` refuses a function that changes a field.
local memories = private_state.table()

--- Transforms a draw of the base. Tanh and sigmoid round large inputs to 1, from which no inverse recovers
--- them or their gradients. So the distribution keeps those steps' inputs, for `log_prob` of its latest draw.
---@param self grain.Distribution
---@param x grain.Tensor
---@return grain.Tensor
local function transform_and_remember(self, x)
   local memory, inputs = memories[self], {}
   for i, step in ipairs(self.transform.steps) do
      inputs[i] = step.range and step.range[2] == 1 and x or nil
      x = step(x)
   end
   if memory and table.maxn(inputs) > 0 then
      local latest = {
         draw = x,
         values = x:detach():clone(),
         inputs = inputs,
         is_recorded = modes.get("grad"),
         tracer = upcalls.tracer,
      }
      memory.latest, scopes.holders[latest] = latest, true
   end
   return x
end

--- Those inputs, if `y` is the latest draw, and whether it still has its values. They serve only in the
--- circumstances of the draw: a trace frees them, and inputs without a graph would cut off gradients.
---@param self grain.Distribution
---@param y grain.Tensor
---@return table<integer, grain.Tensor>, grain.Tensor?
local function remembered(self, y)
   local latest = memories[self] and memories[self].latest or {}
   if latest.draw ~= y or latest.is_recorded ~= modes.get("grad") or latest.tracer ~= upcalls.tracer then
      return {}
   end
   return latest.inputs, y:eq(latest.values):all()
end

--- Undoes a step. Where that would lose half of the digits, it takes the remembered input, if there is one.
---@param step grain.Transform
---@param y grain.Tensor
---@param input? grain.Tensor
---@param is_unchanged? grain.Tensor whether the draw still has its values
---@return grain.Tensor
local function invert(step, y, input, is_unchanged)
   local x = step._inverse(y)
   if not input then
      return x
   end
   local is_saturated = y:detach():abs():gt(1 - math.sqrt(finfo(y.dtype).eps))
   return (ops.where(is_saturated:logical_and(is_unchanged), input, x))
end

combinators.TransformedDistribution = family.define({
   name = "TransformedDistribution",
   parameters = { { "base_dist", family.distribution() }, { "transforms", transforms.list() } },
   start = function(self)
      local who, base = "TransformedDistribution", self.base_dist
      self.transforms = check.is_plain(self.transforms) and check.merge(self.transforms)
         or { self.transforms }
      self.transform, self.has_rsample = transforms.public.ComposeTransform(self.transforms), base.has_rsample
      local shape = maths.broadcast(who, maths.join(base.batch_shape, base.event_shape), self.transform.shape)
      local events = math.max(#base.event_shape, self.transform.event_dim)
      if events > #shape then
         errors.raise(
            "%s: a transform mixes %d axes, but a draw has shape %s",
            who,
            events,
            tables.shape_text(shape)
         )
      end
      self.base_dist = base:expand((maths.split(shape, #base.event_shape)))
      self.batch_shape, self.event_shape = maths.split(shape, events)
      private_state.attach(memories, self, {})
   end,
   sample = function(self, shape)
      return self.transform(self.base_dist:sample(sample_shape(self, shape)))
   end,
   rsample = function(self, shape)
      return transform_and_remember(self, self.base_dist:rsample(sample_shape(self, shape)))
   end,
   log_prob = function(self, y)
      ---@type integer, any
      local events, total = #self.event_shape, 0
      local inputs, is_unchanged = remembered(self, y)
      y = y:expand(maths.broadcast("log_prob", y.shape, maths.join(self.batch_shape, self.event_shape)))
      for i = #self.transform.steps, 1, -1 do
         local step = self.transform.steps[i]
         if step.range then
            local is_outside
            is_outside, y = outside_range(step, y, i == #self.transform.steps)
            total = total + maths.sum_last(y:zeros_like():masked_fill(is_outside, -math.huge), events)
         end
         local x = invert(step, y, inputs[i], is_unchanged)
         total, y = total - maths.sum_last(step._log_det(x, y), events - step.event_dim), x
      end
      return total + maths.sum_last(self.base_dist:log_prob(y), events - #self.base_dist.event_shape)
   end,
   cdf = function(self, y)
      for i = #self.transform.steps, 1, -1 do
         local step = self.transform.steps[i]
         y = step._inverse(step.range and y:clamp(unpack(step.range)) or y)
      end
      return oriented("cdf", self, self.base_dist:cdf(y))
   end,
   icdf = function(self, p)
      return self.transform(self.base_dist:icdf(oriented("icdf", self, p)))
   end,
   expand = function(self, shape)
      local whole = maths.split(maths.join(shape, self.event_shape), #self.base_dist.event_shape)
      return combinators.TransformedDistribution(self.base_dist:expand(whole), self.transforms)
   end,
   fields = {},
})

return combinators
