-- Distributions over classes, which lie along the last axis of `probs` or `logits` and count from 0:
-- Categorical, OneHotCategorical, Multinomial and RelaxedOneHotCategorical.

local check = require "grain.core.check"
local family = require "grain.distributions.family"
local maths = require "grain.distributions.maths"
local ops = require "grain.tensor.ops"

local CLASSES = {
   probs = function(self)
      return self.logits:exp()
   end,
   logits = function(self)
      return maths.log(self.probs)
   end,
}

--- Defines a family whose last parameters are `probs` or `logits`, and normalises those.
---@param own table
---@return function
local function define(own)
   local chances = { { "probs", "nonnegative", axes = 1 }, { "logits", "logit", axes = 1 } }
   own.parameters = maths.join(own.parameters or {}, chances)
   own.one_of, own.fields = { "probs", "logits" }, check.merge(CLASSES, own.fields or {})
   function own.start(self)
      local logits, probs = rawget(self, "logits"), rawget(self, "probs")
      if logits then
         family.check(own.name, "the largest of the logits", logits:detach():max(-1), "real")
         self.logits = logits:log_softmax(-1)
      else
         local total = probs:sum(-1, true)
         family.check(own.name, "the sum of the probs", total, "positive")
         self.probs = probs / total
      end
      self.event_shape = { not own.takes_indices and (logits or probs):size(-1) or nil }
   end
   return family.define(own)
end

--- Draws `count` classes along a new last axis, for each element of a shape.
---@param self grain.Distribution
---@param shape integer[]
---@param count integer
---@return grain.Tensor
local function draw_classes(self, shape, count)
   local probs = self.probs
   return (probs:expand(maths.join(shape, { probs:size(-1) })):multinomial(count, true))
end

--- The counts of the classes in `count` draws.
---@param self grain.Distribution
---@param shape integer[]
---@param count integer
---@return grain.Tensor
local function draw_counts(self, shape, count)
   local zeros = ops.zeros(shape, { dtype = "int64", device = self.device })
   return (zeros:scatter_add(-1, draw_classes(self, (maths.split(shape, 1)), count), 1):to(self.dtype))
end

local function entropy(self)
   return -maths.times_log(self.probs, self.logits):sum(-1)
end

--- Whether vectors are other than counts that add up to `total`.
---@param x grain.Tensor
---@param total integer
---@return grain.Tensor, number
local function not_counts(x, total)
   return x:lt(0):logical_or((x % 1):gt(0)):any(-1):logical_or((x:sum(-1) - total):abs():gt(0)), 0
end

local Categorical = define({
   name = "Categorical",
   takes_indices = true,
   sample = function(self, shape)
      return draw_classes(self, shape, 1):squeeze(-1)
   end,
   log_prob = function(self, index)
      local logits, shape = self.logits, maths.broadcast("log_prob", index.shape, self.batch_shape)
      return logits
         :expand(maths.join(shape, { -1 }))
         :gather(-1, index:expand(shape):unsqueeze(-1))
         :squeeze(-1)
   end,
   entropy = entropy,
   fields = {
      mode = function(self)
         return self.logits:argmax(-1)
      end,
   },
})

local OneHotCategorical = define({
   name = "OneHotCategorical",
   outside = function(_, x)
      return not_counts(x, 1)
   end,
   sample = function(self, shape)
      return draw_counts(self, shape, 1)
   end,
   log_prob = function(self, x)
      return maths.times_log(x, self.logits):sum(-1)
   end,
   entropy = entropy,
   fields = {
      mean = function(self)
         return self.probs
      end,
      variance = function(self)
         return self.probs * (1 - self.probs)
      end,
      mode = function(self)
         return ops.one_hot(self.logits:argmax(-1), self.event_shape[1]):to(self.dtype)
      end,
   },
})

local Multinomial = define({
   name = "Multinomial",
   parameters = { { "total_count", check.count(1) } },
   outside = function(self, x)
      return not_counts(x, self.total_count)
   end,
   sample = function(self, shape)
      return draw_counts(self, shape, self.total_count)
   end,
   log_prob = function(self, x)
      local counts = x:to("float64")
      local ways = (counts:sum(-1) + 1):lgamma() - (counts + 1):lgamma():sum(-1)
      return ways:to(x.dtype) + maths.times_log(x, self.logits):sum(-1)
   end,
   fields = {
      mean = function(self)
         return self.total_count * self.probs
      end,
      variance = function(self)
         return self.mean * (1 - self.probs)
      end,
   },
})

-- The Gumbel-softmax (Jang et al., 2017; Maddison et al., 2017).
local RelaxedOneHotCategorical = define({
   name = "RelaxedOneHotCategorical",
   parameters = { { "temperature", "positive" } },
   outside = function(_, x)
      return x:le(0):any(-1), 1 / x:size(-1)
   end,
   rsample = function(self, shape)
      local noise = -maths.open_uniform(shape, self.device):log():neg():log():to(self.dtype)
      return maths.above_zero(((self.logits + noise) / self.temperature:unsqueeze(-1)):softmax(-1))
   end,
   log_prob = function(self, x)
      local classes, log_orders = x:size(-1), 0
      for k = 2, classes - 1 do
         log_orders = log_orders + math.log(k)
      end
      local scores = (self.logits - self.temperature:unsqueeze(-1) * x:log()):log_softmax(-1)
      return (scores - x:log()):sum(-1) + (classes - 1) * self.temperature:log() + log_orders
   end,
})

return {
   Categorical = Categorical,
   Multinomial = Multinomial,
   OneHotCategorical = OneHotCategorical,
   RelaxedOneHotCategorical = RelaxedOneHotCategorical,
}
