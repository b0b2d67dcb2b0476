-- Distributions that are a standard one shifted and scaled: Normal, Laplace, Cauchy, Gumbel and Uniform.

local family = require "grain.distributions.family"
local maths = require "grain.distributions.maths"
local ops = require "grain.tensor.ops"

--- A standard distribution. Without `draw`, draws go through `icdf`.
---@class grain.StandardDistribution
---@field log_prob fun(z: grain.Tensor): grain.Tensor
---@field cdf fun(z: grain.Tensor): grain.Tensor
---@field icdf fun(p: grain.Tensor): grain.Tensor
---@field draw? function
---@field mean number
---@field variance number
---@field entropy number

---@param name string
---@param standard grain.StandardDistribution
---@return function
local function define(name, standard)
   return family.define({
      name = name,
      parameters = { { "loc", "real" }, { "scale", "positive" } },
      rsample = function(self, shape)
         local z = standard.draw and standard.draw(shape, maths.like(self.loc))
            or standard.icdf(maths.open_uniform(shape, self.device)):to(self.dtype)
         return self.loc + self.scale * z
      end,
      log_prob = function(self, x)
         return standard.log_prob((x - self.loc) / self.scale) - self.scale:log()
      end,
      cdf = function(self, x)
         return standard.cdf((x - self.loc) / self.scale)
      end,
      icdf = function(self, p)
         return self.loc + self.scale * standard.icdf(p)
      end,
      entropy = function(self)
         return self.scale:log() + standard.entropy
      end,
      fields = {
         mean = function(self)
            return standard.mean == 0 and self.loc or self.loc + self.scale * standard.mean
         end,
         variance = function(self)
            return self.scale:square() * standard.variance
         end,
         mode = function(self)
            return self.loc
         end,
      },
   })
end

local Normal = define("Normal", {
   draw = ops.randn,
   log_prob = function(z)
      return -0.5 * z:square() - maths.LOG_2PI / 2
   end,
   cdf = function(z)
      return (z / -math.sqrt(2)):erfc() / 2
   end,
   icdf = function(p) -- in float64, since 2 p - 1 loses the digits of a small p
      return ((2 * p:to("float64") - 1):erfinv() * math.sqrt(2)):to(p.dtype)
   end,
   mean = 0,
   variance = 1,
   entropy = (1 + maths.LOG_2PI) / 2,
})

local Laplace = define("Laplace", {
   log_prob = function(z)
      return z:abs():neg() - math.log(2)
   end,
   cdf = function(z)
      local tail = ops.where(z:lt(0), z, -z):exp() / 2
      return ops.where(z:lt(0), tail, 1 - tail)
   end,
   icdf = function(p)
      local depth = (2 * ops.where(p:lt(0.5), p, 1 - p)):log()
      return ops.where(p:lt(0.5), depth, -depth)
   end,
   mean = 0,
   variance = 2,
   entropy = 1 + math.log(2),
})

local Cauchy = define("Cauchy", {
   log_prob = function(z)
      return z:square():log1p():neg() - math.log(math.pi)
   end,
   cdf = function(z)
      return z:atan() / math.pi + 0.5
   end,
   icdf = function(p)
      return ((p - 0.5) * math.pi):tan()
   end,
   mean = 0 / 0,
   variance = math.huge,
   entropy = math.log(4 * math.pi),
})

local Gumbel = define("Gumbel", {
   log_prob = function(z)
      return -z - z:neg():exp()
   end,
   cdf = function(z)
      return z:neg():exp():neg():exp()
   end,
   icdf = function(p)
      return p:log():neg():log():neg()
   end,
   mean = maths.EULER,
   variance = math.pi ^ 2 / 6,
   entropy = 1 + maths.EULER,
})

local Uniform = family.define({
   name = "Uniform",
   parameters = { { "low", "real" }, { "high", "real" } },
   start = function(self)
      family.check("Uniform", "high - low", self.high - self.low, "positive")
   end,
   outside = function(self, x)
      return x:lt(self.low):logical_or(x:ge(self.high)), self.low
   end,
   rsample = function(self, shape)
      return ops.uniform(self.low, self.high, shape)
   end,
   log_prob = function(self, x)
      return ops.where(x:isnan(), x, -(self.high - self.low):log())
   end,
   cdf = function(self, x)
      return ((x - self.low) / (self.high - self.low)):clamp(0, 1)
   end,
   icdf = function(self, p)
      return self.low + p * (self.high - self.low)
   end,
   entropy = function(self)
      return (self.high - self.low):log()
   end,
   fields = {
      mean = function(self)
         return (self.low + self.high) / 2
      end,
      variance = function(self)
         return (self.high - self.low):square() / 12
      end,
   },
})

return { Cauchy = Cauchy, Gumbel = Gumbel, Laplace = Laplace, Normal = Normal, Uniform = Uniform }
