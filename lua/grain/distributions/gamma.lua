-- Distributions that are made of gamma variables: Gamma, Chi2, InverseGamma, Beta, Dirichlet and StudentT.

local family = require "grain.distributions.family"
local maths = require "grain.distributions.maths"
local ops = require "grain.tensor.ops"
local samplers = require "grain.distributions.samplers"

local log, times_log, log_gamma = maths.log, maths.times_log, samplers.log_gamma

--- A family that has the fields `concentration` and `rate`.
---@param name string
---@param parameters table
---@param fields table further ones
---@return function
local function define_gamma(name, parameters, fields)
   function fields.mean(self)
      return self.concentration / self.rate
   end
   function fields.variance(self)
      return self.concentration / self.rate:square()
   end
   function fields.mode(self)
      return (self.concentration - 1):clamp(0) / self.rate
   end
   return family.define({
      name = name,
      cancels = true,
      parameters = parameters,
      fields = fields,
      outside = function(_, x)
         return x:lt(0), 1
      end,
      rsample = function(self, shape)
         return maths.above_zero((log_gamma(self.concentration, shape):exp() / self.rate):to(self.dtype))
      end,
      log_prob = function(self, x)
         local a, rate = self.concentration, self.rate
         return a * rate:log() + times_log(a - 1, log(x)) - rate * x - a:lgamma()
      end,
      entropy = function(self)
         local a = self.concentration
         return a - self.rate:log() + a:lgamma() + (1 - a) * a:digamma()
      end,
   })
end

local Gamma = define_gamma("Gamma", { { "concentration", "positive" }, { "rate", "positive" } }, {})

local Chi2 = define_gamma("Chi2", { { "df", "positive" } }, {
   concentration = function(self)
      return self.df / 2
   end,
   rate = function(self)
      return self.df:full_like(0.5)
   end,
})

local InverseGamma = family.define({
   name = "InverseGamma",
   cancels = true,
   parameters = { { "concentration", "positive" }, { "rate", "positive" } },
   outside = function(_, x)
      return x:le(0), 1
   end,
   rsample = function(self, shape)
      return 1 / Gamma(self.concentration, self.rate):expand(shape):rsample()
   end,
   log_prob = function(self, x)
      return Gamma(self.concentration, self.rate):log_prob(1 / x) - 2 * x:log()
   end,
   entropy = function(self)
      local a = self.concentration
      return a + self.rate:log() + a:lgamma() - (1 + a) * a:digamma()
   end,
   fields = {
      mean = function(self)
         return self.rate / (self.concentration - 1):clamp(0)
      end,
      variance = function(self)
         return self.mean:square() / (self.concentration - 2):clamp(0)
      end,
      mode = function(self)
         return self.rate / (self.concentration + 1)
      end,
   },
})

--- How far a value's sum may be from 1 by rounding.
local SLACK = { float16 = 1e-2, bfloat16 = 5e-2, float32 = 1e-4, float64 = 1e-4 }

local Dirichlet = family.define({
   name = "Dirichlet",
   cancels = true,
   parameters = { { "concentration", "positive", axes = 1 } },
   start = function(self)
      self.event_shape = { self.concentration:size(-1) }
   end,
   outside = function(_, x)
      return x:lt(0):any(-1):logical_or((x:sum(-1) - 1):abs():gt(SLACK[x.dtype])), 1 / x:size(-1)
   end,
   rsample = function(self, shape)
      return maths.inside_unit(log_gamma(self.concentration, shape):softmax(-1):to(self.dtype), 0)
   end,
   log_prob = function(self, x)
      local a = self.concentration
      return (times_log(a - 1, log(x)) - a:lgamma()):sum(-1) + a:sum(-1):lgamma()
   end,
   entropy = function(self)
      local a, total = self.concentration, self.concentration:sum(-1)
      return (a:lgamma() - (a - 1) * a:digamma()):sum(-1)
         - total:lgamma()
         + (total - a:size(-1)) * total:digamma()
   end,
   fields = {
      mean = function(self)
         return self.concentration / self.concentration:sum(-1, true)
      end,
      variance = function(self)
         return self.mean * (1 - self.mean) / (self.concentration:sum(-1, true) + 1)
      end,
      mode = function(self) -- with no concentration above 1, the corner of the largest
         local a, excess = self.concentration, (self.concentration - 1):clamp(0)
         local total = excess:sum(-1, true)
         return ops.where(total:gt(0), excess / total, ops.one_hot(a:argmax(-1), a:size(-1)))
      end,
   },
})

---@param self grain.Distribution a Beta
---@return grain.Distribution
local function as_dirichlet(self)
   return Dirichlet(self.concentration)
end

local Beta = family.define({
   name = "Beta",
   cancels = true,
   parameters = { { "concentration1", "positive" }, { "concentration0", "positive" } },
   outside = function(_, x)
      return x:lt(0):logical_or(x:gt(1)), 0.5
   end,
   rsample = function(self, shape)
      local odds = log_gamma(self.concentration1, shape) - log_gamma(self.concentration0, shape)
      return maths.inside_unit(odds:sigmoid():to(self.dtype), 0)
   end,
   log_prob = function(self, x)
      local a, b = self.concentration1, self.concentration0
      return times_log(a - 1, log(x)) + times_log(b - 1, maths.log1m(x)) - maths.log_beta(a, b)
   end,
   entropy = function(self)
      return as_dirichlet(self):entropy()
   end,
   fields = {
      concentration = function(self)
         return ops.stack({ self.concentration1, self.concentration0 }, -1)
      end,
      mean = function(self)
         return as_dirichlet(self).mean:select(-1, 1)
      end,
      variance = function(self)
         return as_dirichlet(self).variance:select(-1, 1)
      end,
      mode = function(self)
         return as_dirichlet(self).mode:select(-1, 1)
      end,
   },
})

--- The logarithm of the constant that Student's density is divided by.
---@param self grain.Distribution
---@return grain.Tensor
local function log_normalizer(self)
   return self.scale:log() + self.df:log() / 2 + maths.log_beta(self.df / 2, self.df:full_like(0.5))
end

local StudentT = family.define({
   name = "StudentT",
   cancels = true,
   parameters = {
      { "df", "positive" },
      { "loc", "real", default = 0 },
      { "scale", "positive", default = 1 },
   },
   rsample = function(self, shape)
      local spread = ((self.df / 2):log() - log_gamma(self.df / 2, shape)) / 2
      return self.loc + self.scale * ops.randn(shape, maths.like(self.loc)) * spread:exp():to(self.dtype)
   end,
   log_prob = function(self, x)
      return -(self.df + 1) / 2 * (((x - self.loc) / self.scale):square() / self.df):log1p()
         - log_normalizer(self)
   end,
   entropy = function(self)
      local half = self.df / 2
      return (half + 0.5) * ((half + 0.5):digamma() - half:digamma()) + log_normalizer(self)
   end,
   fields = {
      mean = function(self)
         return ops.where(self.df:gt(1), self.loc, 0 / 0)
      end,
      variance = function(self)
         return ops.where(self.df:gt(1), self.scale:square() * self.df / (self.df - 2):clamp(0), 0 / 0)
      end,
      mode = function(self)
         return self.loc
      end,
   },
})

return {
   Beta = Beta,
   Chi2 = Chi2,
   Dirichlet = Dirichlet,
   Gamma = Gamma,
   InverseGamma = InverseGamma,
   StudentT = StudentT,
}
