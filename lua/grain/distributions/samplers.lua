-- Drawing gamma, Poisson and binomial variables with ordinary ops, in float64.
--
-- These need rejection sampling. A loop until all are accepted would read values, so each element gets a
-- fixed number of proposals at once and takes the first that passes. The chance that none does is
-- below 1e-10.

local maths = require "grain.distributions.maths"
local modes = require "grain.ffi.modes"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local samplers = {}

local GAMMA_PROPOSALS, COUNT_PROPOSALS = 8, 20
--- Counts with a mean below this come from a table of probabilities, which leaves out under 1e-17.
local SMALL_MEAN, TABLE_SIZE = 10, 48

--- The first accepted proposal along the first axis, or else the fallback.
---@param proposals grain.Tensor
---@param accepted grain.Tensor
---@param fallback grain.Tensor|number
---@return grain.Tensor
local function first_accepted(proposals, accepted, fallback)
   local first = proposals:gather(1, accepted:to("uint8"):argmax(1, true)):squeeze(1)
   return (ops.where(accepted:any(1), first, fallback))
end

--- A list of numbers along the first of `rank` + 1 axes.
---@param numbers number[]
---@param like grain.Tensor
---@return grain.Tensor
local function column(numbers, like)
   local x = tables.to_tensor(numbers, "float64"):to(like.device)
   for _ = 1, like.ndim do
      x = x:unsqueeze(-1)
   end
   return x
end

-- Gamma ----------------------------------------------------------------------------------------

--- The double-exponential rule for integrals from 0 to infinity, good to about 1e-7 here.
local NODES, WEIGHTS, STEP = {}, {}, 0.25
for t = -3, 3.5, STEP do
   NODES[#NODES + 1] = math.exp(t - math.exp(-t))
   WEIGHTS[#NODES] = STEP * NODES[#NODES] * (1 + math.exp(-t))
end

--- How log x moves with the shape a, while the draw's quantile stays fixed (Figurnov et al., 2018). That is
--- the integral of (log t - digamma(a)) p(t) / (x p(x)) from x to infinity, or minus that from 0 to x. With
--- t = x exp(s), the shorter of the two tails is a smooth bump in s.
---@param log_x grain.Tensor
---@param a grain.Tensor at least 1
---@return grain.Tensor
local function gamma_slope(log_x, a)
   local x = log_x:exp()
   local width = (ops.where(x:lt(a), -1, 1):to("float64") / ((a - x):abs() + x:sqrt())):detach()
   local s = column(NODES, x) * width
   local density = (a * s - x * s:expm1()):exp()
   return ((log_x - a:digamma() + s) * density * column(WEIGHTS, x)):sum(1) * width
end

--- The logarithms of standard gamma variables, differentiable twice. It draws with the shape plus 1 by the
--- method of Marsaglia and Tsang (2000), and multiplies by u^(1/shape), whose logarithm cannot underflow.
---@param concentration grain.Tensor
---@param shape integer[]
---@return grain.Tensor
function samplers.log_gamma(concentration, shape)
   local alpha = concentration:to("float64"):expand(shape)
   local a, tries = alpha:detach() + 1, maths.join({ GAMMA_PROPOSALS }, shape)
   local d, z = a - 1 / 3, ops.randn(tries, maths.like(a))
   local log_v = 3 * (z / (9 * d):sqrt()):clamp(-1):log1p()
   local accepted = maths.open_uniform(tries, a.device):log():lt(z:square() / 2 + d * (log_v - log_v:expm1()))
   local log_x = d:log() + first_accepted(log_v, accepted, 0)
   if alpha.requires_grad and modes.get("grad") then
      -- `move` is zero, but has a gradient. The slope at the midpoint makes the second derivative right too.
      local move = alpha - alpha:detach()
      log_x = log_x + move * gamma_slope(log_x + move / 2 * gamma_slope(log_x, a), a + move / 2)
   end
   return log_x + maths.open_uniform(shape, a.device):log() / alpha
end

-- Counts ---------------------------------------------------------------------------------------

--- The constants of Hörmann's transformed rejection (1993): its hat is centred on `centre`, and has the
--- density exp(log_height) / (a / us^2 + b).
---@alias grain.Hat { a: grain.Tensor, b: grain.Tensor, centre: grain.Tensor, log_height: grain.Tensor }

---@param mean grain.Tensor
---@param log_prob fun(k: grain.Tensor): grain.Tensor which is -inf above the largest count
---@param hat grain.Hat
---@param shape integer[]
---@return grain.Tensor
local function draw_count(mean, log_prob, hat, shape)
   local counts, tries = {}, maths.join({ COUNT_PROPOSALS }, shape)
   for k = 1, TABLE_SIZE do
      counts[k] = k - 1
   end
   local totals = log_prob(column(counts, mean)):exp():cumsum(1)
   local small = totals:lt(maths.open_uniform(shape, mean.device) * totals[-1]):sum(1)

   local u = maths.open_uniform(tries, mean.device) - 0.5
   local us = (0.5 - u:abs()):clamp(2 ^ -54)
   local k = ((2 * hat.a / us + hat.b) * u + hat.centre):floor()
   local height = (maths.open_uniform(tries, mean.device) / (hat.a / us:square() + hat.b)):log()
   local accepted = k:ge(0):logical_and((height + hat.log_height):le(log_prob(k:clamp(0))))
   return (ops.where(mean:lt(SMALL_MEAN), small, first_accepted(k, accepted, mean:floor())))
end

--- `x` in float64, with as many axes as a shape that it broadcasts to.
---@param x grain.Tensor
---@param shape integer[]
---@return grain.Tensor
local function aligned(x, shape)
   x = x:detach():to("float64")
   while x.ndim < #shape do
      x = x:unsqueeze(1)
   end
   return x
end

---@param rate grain.Tensor
---@param shape integer[]
---@return grain.Tensor
function samplers.poisson(rate, shape)
   rate = aligned(rate, shape)
   local b = 0.931 + 2.53 * rate:clamp(SMALL_MEAN):sqrt()
   local hat = {
      a = 0.02483 * b - 0.059,
      b = b,
      centre = rate + 0.43,
      log_height = (1.1239 + 1.1328 / (b - 3.4)):log(),
   }
   return draw_count(rate, function(k)
      return maths.times_log(k, rate:log()) - rate - (k + 1):lgamma()
   end, hat, shape)
end

--- It counts whichever outcome is the rarer.
---@param n grain.Tensor
---@param probs grain.Tensor
---@param shape integer[]
---@return grain.Tensor
function samplers.binomial(n, probs, shape)
   n, probs = aligned(n, shape), aligned(probs, shape)
   local p = probs:minimum(1 - probs)
   local function log_prob(k)
      local rest = (n - k):clamp(0)
      local ways = (n + 1):lgamma() - (k + 1):lgamma() - (rest + 1):lgamma()
      return ops.where(k:gt(n), -math.huge, ways + maths.times_log(k, p:log()) + rest * p:neg():log1p())
   end
   local spread = (n * p * (1 - p)):sqrt()
   local b = 1.15 + 2.53 * spread
   local hat = {
      a = 0.0248 * b - 0.0873 + 0.01 * p,
      b = b,
      centre = n * p + 0.5,
      log_height = ((2.83 + 5.1 / b) * spread):log() + log_prob(((n + 1) * p):floor()),
   }
   local k = draw_count(n * p, log_prob, hat, shape)
   return (ops.where(probs:gt(0.5), n - k, k))
end

return samplers
