-- Distributions of coin flips and of counts: Bernoulli, Binomial, Geometric, NegativeBinomial and Poisson;
-- and RelaxedBernoulli, a flip that has gradients. Their draws are floating-point.

local check = require "grain.core.check"
local family = require "grain.distributions.family"
local maths = require "grain.distributions.maths"
local samplers = require "grain.distributions.samplers"

local times_log = maths.times_log

--- The chance of heads, in each form from whichever was given. None is clamped, so none loses digits.
local COIN = {
   probs = function(self)
      return self.logits:sigmoid()
   end,
   logits = function(self)
      return self.log_heads - self.log_tails
   end,
   log_heads = function(self)
      return rawget(self, "logits") and -self.logits:neg():softplus() or maths.log(self.probs)
   end,
   log_tails = function(self)
      return rawget(self, "logits") and -self.logits:softplus() or maths.log1m(self.probs)
   end,
}

--- Defines a family whose last parameters are `probs` or `logits`.
---@param own table
---@return function
local function define_coin(own)
   own.parameters = maths.join(own.parameters or {}, { { "probs", "probability" }, { "logits", "logit" } })
   own.one_of, own.fields = { "probs", "logits" }, check.merge(COIN, own.fields or {})
   return family.define(own)
end

local function not_a_count(_, k)
   return k:lt(0):logical_or((k % 1):gt(0)), 0
end

---@param self grain.Distribution
---@param heads grain.Tensor
---@param tails grain.Tensor
---@return grain.Tensor
local function log_prob_of_flips(self, heads, tails)
   return times_log(heads, self.log_heads) + times_log(tails, self.log_tails)
end

---@param self grain.Distribution
---@return grain.Tensor
local function entropy_of_flip(self)
   return -log_prob_of_flips(self, self.probs, self.log_tails:exp())
end

--- log(n! / (a! b!)) for n = a + b. Those are large and nearly cancel, so they are float64.
---@param a grain.Tensor
---@param b grain.Tensor
---@return grain.Tensor
local function log_ways(a, b)
   local first, second = a:to("float64"), b:to("float64")
   return ((first + second + 1):lgamma() - (first + 1):lgamma() - (second + 1):lgamma()):to(b.dtype)
end

local Bernoulli = define_coin({
   name = "Bernoulli",
   outside = function(_, x)
      return x:lt(0):logical_or(x:gt(1)), 0
   end,
   sample = function(self, shape)
      return self.probs:expand(shape):bernoulli()
   end,
   log_prob = function(self, x)
      return log_prob_of_flips(self, x, 1 - x)
   end,
   entropy = entropy_of_flip,
   fields = {
      mean = function(self)
         return self.probs
      end,
      variance = function(self)
         return (self.log_heads + self.log_tails):exp()
      end,
      mode = function(self)
         return self.probs:gt(0.5):to(self.dtype)
      end,
   },
})

local Binomial = define_coin({
   name = "Binomial",
   parameters = { { "total_count", "count", default = 1 } },
   outside = function(self, k)
      return not_a_count(self, k):logical_or(k:gt(self.total_count)), 0
   end,
   sample = function(self, shape)
      return samplers.binomial(self.total_count, self.probs, shape):to(self.dtype)
   end,
   log_prob = function(self, k)
      return log_ways(k, self.total_count - k) + log_prob_of_flips(self, k, self.total_count - k)
   end,
   fields = {
      mean = function(self)
         return self.total_count * self.probs
      end,
      variance = function(self)
         return self.mean * self.log_tails:exp()
      end,
      mode = function(self)
         return ((self.total_count + 1) * self.probs):floor():minimum(self.total_count)
      end,
   },
})

-- The count of tails before the first head.
local Geometric = define_coin({
   name = "Geometric",
   start = function(self)
      family.check("Geometric", "probs", self.probs, "positive")
   end,
   outside = not_a_count,
   sample = function(self, shape)
      return (maths.open_uniform(shape, self.device):log() / self.log_tails):floor():to(self.dtype)
   end,
   log_prob = function(self, k)
      return self.log_heads + times_log(k, self.log_tails)
   end,
   entropy = function(self)
      return entropy_of_flip(self) / self.probs
   end,
   fields = {
      mean = function(self)
         return self.logits:neg():exp()
      end,
      variance = function(self)
         return self.mean / self.probs
      end,
      mode = function(self)
         return self.probs:zeros_like()
      end,
   },
})

-- The count of heads before `total_count` tails: a Poisson variable whose rate is a gamma variable.
local NegativeBinomial = define_coin({
   name = "NegativeBinomial",
   parameters = { { "total_count", "positive" } },
   start = function(self)
      family.check("NegativeBinomial", "1 - probs", self.log_tails:exp(), "positive")
   end,
   outside = not_a_count,
   sample = function(self, shape)
      local rate = (samplers.log_gamma(self.total_count, shape) + self.logits):exp()
      return samplers.poisson(rate, shape):to(self.dtype)
   end,
   log_prob = function(self, k)
      local count = self.total_count
      return log_ways(count, k) - (k / count):log1p() + log_prob_of_flips(self, k, count)
   end,
   fields = {
      mean = function(self)
         return self.total_count * self.logits:exp()
      end,
      variance = function(self)
         return self.mean / self.log_tails:exp()
      end,
      mode = function(self)
         return ((self.total_count - 1) * self.logits:exp()):floor():clamp(0)
      end,
   },
})

local Poisson = family.define({
   name = "Poisson",
   parameters = { { "rate", "nonnegative" } },
   outside = not_a_count,
   sample = function(self, shape)
      return samplers.poisson(self.rate, shape):to(self.dtype)
   end,
   log_prob = function(self, k)
      local count, rate = k:to("float64"), self.rate:to("float64")
      return (times_log(count, maths.log(rate)) - rate - (count + 1):lgamma()):to(self.dtype)
   end,
   fields = {
      mean = function(self)
         return self.rate
      end,
      variance = function(self)
         return self.rate
      end,
      mode = function(self)
         return self.rate:floor()
      end,
   },
})

-- The sigmoid of a logistic variable (Maddison et al., 2017).
local RelaxedBernoulli = define_coin({
   name = "RelaxedBernoulli",
   parameters = { { "temperature", "positive" } },
   outside = function(_, x)
      return x:le(0):logical_or(x:ge(1)), 0.5
   end,
   rsample = function(self, shape)
      local u = maths.open_uniform(shape, self.device)
      local noise = (u:log() - u:neg():log1p()):to(self.dtype)
      return maths.inside_unit(((self.logits + noise) / self.temperature):sigmoid(), 0)
   end,
   log_prob = function(self, x)
      local gap = self.logits - self.temperature * (x:log() - x:neg():log1p())
      return self.temperature:log() + gap - 2 * gap:softplus() - x:log() - x:neg():log1p()
   end,
})

return {
   Bernoulli = Bernoulli,
   Binomial = Binomial,
   Geometric = Geometric,
   NegativeBinomial = NegativeBinomial,
   Poisson = Poisson,
   RelaxedBernoulli = RelaxedBernoulli,
}
