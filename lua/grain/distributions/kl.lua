-- Kullback-Leibler divergences, KL(p || q), by the pair of families.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local family = require "grain.distributions.family"
local maths = require "grain.distributions.maths"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local relative_entropy = maths.relative_entropy

local kl = {}

local DISTRIBUTION = family.distribution()
local FAMILY = check.rule("a family of distributions, such as Normal", function(value)
   return family.by_constructor[value]
end)()

--- Under "P Q" for the names of two families.
---@type table<string, fun(p: grain.Distribution, q: grain.Distribution): grain.Tensor>
local formulas = {}

--- Gives the formula to every pair of these families.
---@param names string
---@param formula function
local function among(names, formula)
   for p in names:gmatch("%S+") do
      for q in names:gmatch("%S+") do
         formulas[p .. " " .. q] = formula
      end
   end
end

local function of_normals(p, q)
   local ratio = p.scale / q.scale
   local offset = p.loc and ((p.loc - q.loc) / q.scale):square() or 0
   return (ratio:square() + offset - 1) / 2 - ratio:log()
end

among("Normal", of_normals)
among("LogNormal", of_normals)
among("HalfNormal", of_normals)

among("Laplace", function(p, q)
   local ratio, gap = p.scale / q.scale, (p.loc - q.loc):abs()
   return gap / q.scale + ratio * (-gap / p.scale):exp() - ratio:log() - 1
end)

among("Cauchy", function(p, q)
   return (((p.scale + q.scale):square() + (p.loc - q.loc):square()) / (4 * p.scale * q.scale)):log()
end)

among("Gumbel", function(p, q)
   local ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
   return gap + ((ratio + 1):lgamma() - gap):exp() + maths.EULER * (ratio - 1) - ratio:log() - 1
end)

among("Uniform", function(p, q)
   return ops.where(q.low:gt(p.low):logical_or(q.high:lt(p.high)), math.huge, q:entropy() - p:entropy())
end)

--- For a formula whose terms grow with the concentrations, and nearly cancel.
---@param formula function
---@return function
local function in_float64(formula)
   return function(p, q)
      return formula(family.widened(p), family.widened(q)):to(family.result_dtype(p, q))
   end
end

local function of_gammas(p, q)
   local a, b = p.concentration or p.rate:ones_like(), q.concentration or q.rate:ones_like()
   local ratio = q.rate / p.rate
   return (a - b) * a:digamma() + b:lgamma() - a:lgamma() - b * ratio:log() + a * (ratio - 1)
end

among("Gamma Chi2 Exponential", in_float64(of_gammas))

local function of_dirichlets(p, q)
   local a, b = p.concentration, q.concentration
   local terms = b:lgamma() - a:lgamma() + (a - b) * (a:digamma() - a:sum(-1, true):digamma())
   return terms:sum(-1) + a:sum(-1):lgamma() - b:sum(-1):lgamma()
end

among("Beta", in_float64(of_dirichlets))
among("Dirichlet", in_float64(of_dirichlets))

local function of_flips(p, q)
   local tails = p.log_tails
   return relative_entropy(p.probs, p.log_heads, q.log_heads)
      + relative_entropy(tails:exp(), tails, q.log_tails)
end

among("Bernoulli", of_flips)

among("Geometric", function(p, q)
   return of_flips(p, q) / p.probs
end)

among("Binomial", function(p, q)
   family.check(
      "kl_divergence",
      "-|the difference of total_count|",
      (p.total_count - q.total_count):abs():neg(),
      "nonnegative"
   )
   return p.total_count * of_flips(p, q)
end)

among("Poisson", function(p, q)
   return relative_entropy(p.rate, maths.log(p.rate), maths.log(q.rate)) - p.rate + q.rate
end)

local function of_classes(p, q)
   local ours, theirs = p.logits, q.logits
   if ours:size(-1) ~= theirs:size(-1) then
      errors.raise("kl_divergence: 'p' has %d classes, but 'q' has %d", ours:size(-1), theirs:size(-1))
   end
   return relative_entropy(p.probs, ours, theirs):sum(-1)
end

among("Categorical", of_classes)
among("OneHotCategorical", of_classes)

among("MultivariateNormal", function(p, q)
   return family.of(p).divergence(p, q)
end)

--- For a q whose log density is quadratic, the cross entropy needs only p's first two moments.
for name in ("Uniform Laplace Gumbel Exponential Gamma Chi2 Beta"):gmatch("%S+") do
   formulas[name .. " Normal"] = function(p, q)
      return p.variance / (2 * q.variance) - q:log_prob(p.mean) - p:entropy()
   end
end

formulas["Normal Laplace"] = function(p, q)
   local z = (p.loc - q.loc) / p.scale
   local distance = p.scale
      * (math.sqrt(2 / math.pi) * (z:square() / -2):exp() + z * (z / math.sqrt(2)):erf())
   return distance / q.scale + (2 * q.scale):log() - p:entropy()
end

--- The divergence of the bases, summed over those of their batch axes that are now the event's.
local function of_bases(p, q)
   return maths.sum_last(
      kl.kl_divergence(p.base_dist, q.base_dist),
      #p.event_shape - #p.base_dist.event_shape
   )
end

among("Independent", of_bases)

among("TransformedDistribution", function(p, q)
   for i = 1, math.max(#p.transforms, #q.transforms) do
      if p.transforms[i] ~= q.transforms[i] then
         errors.raise("kl_divergence: transformed distributions need the very same transforms")
      end
   end
   return of_bases(p, q)
end)

--- KL(p || q), in nats, for each pair of distributions in the two batches, which broadcast.
---@param p grain.Distribution
---@param q grain.Distribution
---@return grain.Tensor
function kl.kl_divergence(p, q)
   local who = "kl_divergence"
   local first = family.of(check.argument(who, "p", p, DISTRIBUTION)).name
   local second = family.of(check.argument(who, "q", q, DISTRIBUTION)).name
   local ours, theirs = tables.shape_text(p.event_shape), tables.shape_text(q.event_shape)
   local formula = formulas[first .. " " .. second]
   if not formula then
      errors.raise(
         "%s: there is no formula from %s to %s; add one with register_kl, or estimate it as the mean of "
            .. "p:log_prob(x) - q:log_prob(x) over draws x from p",
         who,
         first,
         second
      )
   elseif ours ~= theirs then
      errors.raise("%s: the events of 'p' have shape %s, but those of 'q' have shape %s", who, ours, theirs)
   end
   maths.broadcast(who, p.batch_shape, q.batch_shape)
   return (formula(p, q))
end

--- Has `kl_divergence` call `formula(p, q)` for distributions of these two families.
---@param P function
---@param Q function
---@param formula function
function kl.register_kl(P, Q, formula)
   local first = family.by_constructor[check.argument("register_kl", "P", P, FAMILY)]
   local second = family.by_constructor[check.argument("register_kl", "Q", Q, FAMILY)]
   formulas[first.name .. " " .. second.name] =
      check.argument("register_kl", "formula", formula, check.callable())
end

return kl
