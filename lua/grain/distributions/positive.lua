-- Distributions of positive numbers whose quantiles have a formula: Exponential, Weibull, Pareto, LogNormal,
-- HalfNormal and HalfCauchy.

local family = require "grain.distributions.family"
local location_scale = require "grain.distributions.location_scale"
local maths = require "grain.distributions.maths"
local ops = require "grain.tensor.ops"

local Normal = location_scale.Normal

local function negative(_, x)
   return x:lt(0), 1
end

--- Draws from the standard exponential distribution.
---@param self grain.Distribution
---@param shape integer[]
---@return grain.Tensor
local function waits(self, shape)
   return maths.above_zero(maths.open_uniform(shape, self.device):log():neg():to(self.dtype))
end

local Exponential = family.define({
   name = "Exponential",
   parameters = { { "rate", "positive" } },
   outside = negative,
   rsample = function(self, shape)
      return waits(self, shape) / self.rate
   end,
   log_prob = function(self, x)
      return self.rate:log() - self.rate * x
   end,
   cdf = function(self, x)
      return -(-self.rate * x:clamp(0)):expm1()
   end,
   icdf = function(self, p)
      return -p:neg():log1p() / self.rate
   end,
   entropy = function(self)
      return 1 - self.rate:log()
   end,
   fields = {
      mean = function(self)
         return 1 / self.rate
      end,
      variance = function(self)
         return self.rate ^ -2
      end,
      mode = function(self)
         return self.rate:zeros_like()
      end,
   },
})

local Weibull = family.define({
   name = "Weibull",
   parameters = { { "scale", "positive" }, { "concentration", "positive" } },
   outside = negative,
   rsample = function(self, shape)
      return self.scale * waits(self, shape) ^ (1 / self.concentration)
   end,
   log_prob = function(self, x)
      local k, z = self.concentration, x / self.scale
      return (k / self.scale):log() + maths.times_log(k - 1, maths.log(z)) - z ^ k
   end,
   cdf = function(self, x)
      return -((x:clamp(0) / self.scale) ^ self.concentration):neg():expm1()
   end,
   icdf = function(self, p)
      return self.scale * (-p:neg():log1p()) ^ (1 / self.concentration)
   end,
   entropy = function(self)
      return maths.EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration):log() + 1
   end,
   fields = {
      mean = function(self)
         return self.scale * (1 + 1 / self.concentration):lgamma():exp()
      end,
      variance = function(self)
         return self.scale:square() * (1 + 2 / self.concentration):lgamma():exp() - self.mean:square()
      end,
      mode = function(self)
         return self.scale * (1 - 1 / self.concentration):clamp(0) ^ (1 / self.concentration)
      end,
   },
})

local Pareto = family.define({
   name = "Pareto",
   parameters = { { "scale", "positive" }, { "alpha", "positive" } },
   outside = function(self, x)
      return x:lt(self.scale), self.scale
   end,
   rsample = function(self, shape)
      return self.scale * (waits(self, shape) / self.alpha):exp()
   end,
   log_prob = function(self, x)
      return (self.alpha / x):log() - self.alpha * (x / self.scale):log()
   end,
   cdf = function(self, x)
      return 1 - (self.scale / x:maximum(self.scale)) ^ self.alpha
   end,
   icdf = function(self, p)
      return self.scale * (1 - p) ^ (-1 / self.alpha)
   end,
   entropy = function(self)
      return (self.scale / self.alpha):log() + 1 + 1 / self.alpha
   end,
   fields = {
      mean = function(self)
         return self.alpha * self.scale / (self.alpha - 1):clamp(0)
      end,
      variance = function(self)
         return self.alpha * (self.scale / (self.alpha - 1)):square() / (self.alpha - 2):clamp(0)
      end,
      mode = function(self)
         return self.scale
      end,
   },
})

local LogNormal = family.define({
   name = "LogNormal",
   parameters = { { "loc", "real" }, { "scale", "positive" } },
   outside = function(_, x)
      return x:le(0), 1
   end,
   rsample = function(self, shape)
      return (self.loc + self.scale * ops.randn(shape, maths.like(self.loc))):exp()
   end,
   log_prob = function(self, x)
      return Normal(self.loc, self.scale):log_prob(x:log()) - x:log()
   end,
   cdf = function(self, x)
      return Normal(self.loc, self.scale):cdf(maths.log(x:clamp(0)))
   end,
   icdf = function(self, p)
      return Normal(self.loc, self.scale):icdf(p):exp()
   end,
   entropy = function(self)
      return Normal(self.loc, self.scale):entropy() + self.loc
   end,
   fields = {
      mean = function(self)
         return (self.loc + self.scale:square() / 2):exp()
      end,
      variance = function(self)
         return self.scale:square():expm1() * self.mean:square()
      end,
      mode = function(self)
         return (self.loc - self.scale:square()):exp()
      end,
   },
})

--- The absolute value of a distribution that is symmetric about 0.
---@param name string
---@param Whole function
---@param mean number for a scale of 1
---@param variance number likewise
---@return function
local function define_half(name, Whole, mean, variance)
   return family.define({
      name = name,
      parameters = { { "scale", "positive" } },
      outside = negative,
      rsample = function(self, shape)
         return self.scale * Whole(0, 1, maths.like(self.scale)):rsample(shape):abs()
      end,
      log_prob = function(self, x)
         return Whole(0, self.scale):log_prob(x) + math.log(2)
      end,
      cdf = function(self, x)
         return 2 * Whole(0, self.scale):cdf(x:clamp(0)) - 1
      end,
      icdf = function(self, p)
         return Whole(0, self.scale):icdf((p + 1) / 2)
      end,
      entropy = function(self)
         return Whole(0, self.scale):entropy() - math.log(2)
      end,
      fields = {
         mean = function(self)
            return self.scale * mean
         end,
         variance = function(self)
            return self.scale:square() * variance
         end,
         mode = function(self)
            return self.scale:zeros_like()
         end,
      },
   })
end

return {
   Exponential = Exponential,
   HalfCauchy = define_half("HalfCauchy", location_scale.Cauchy, math.huge, math.huge),
   HalfNormal = define_half("HalfNormal", Normal, math.sqrt(2 / math.pi), 1 - 2 / math.pi),
   LogNormal = LogNormal,
   Pareto = Pareto,
   Weibull = Weibull,
}
