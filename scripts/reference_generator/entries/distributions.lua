-- Probability distributions, and generators of random numbers.
-- luacheck: no max line length

local family = require "grain.distributions.family"

local function of_family(constructor)
   local args = {}
   for i, name in ipairs(family.by_constructor[constructor].positional) do
      args[i] = name .. "? any"
   end
   args[#args + 1] = "options? table"
   return { args = args, by_name = true, returns = "grain.Distribution" }
end

--- Each line is a call and its description.
local function families(lines)
   local entries = {}
   for name, arguments, text in lines:gmatch("(%w+)(%b()) ([^\n]+)") do
      entries[name] = { ("print(distributions.%s%s:sample(2))"):format(name, arguments), text = text }
   end
   return entries
end

return {
   title = "Distributions",
   holds = "Probability distributions, their transforms and divergences, and random generators",
   guide = "distributions.md",
   {
      of = "grain.distributions",
      text = "Probability distributions, with the names and parameters of `torch.distributions`.",
      common = of_family,
      entries = families([[
Normal(x, 1) The normal distribution with mean `loc` and standard deviation `scale`.
Laplace(0, 1) A density that falls exponentially on both sides of `loc`.
Cauchy(0, 1) The Cauchy distribution, whose tails are too heavy for a mean.
Gumbel(0, 1) The distribution of the largest of many draws.
StudentT(3) Student's t distribution with `df` degrees of freedom.
Uniform(-1, 1) Even from `low` to below `high`.
MultivariateNormal({ 0, 1 }, a) Normal vectors. Give exactly one of the three matrices.
Exponential(2) The time until an event that happens at `rate`.
Gamma(2, 1) The gamma distribution, with mean `concentration` / `rate`.
Chi2(3) The sum of the squares of `df` standard normal variables.
InverseGamma(3, 1) The reciprocal of a gamma variable.
LogNormal(0, 1) The exponential of a normal variable.
HalfNormal(1) The magnitude of a normal variable with mean 0.
HalfCauchy(1) The magnitude of a Cauchy variable that is centred on 0.
Weibull(1, 2) `scale` times an exponential variable to the power 1 / `concentration`.
Pareto(1, 3) Values from `scale` up, with a tail that falls as the power `alpha`.
Beta(2, 5) Values from 0 to 1, with a mean of `concentration1` over the sum of both.
Dirichlet({ 1, 2, 3 }) Vectors of shares that add up to 1.
RelaxedBernoulli(0.5, p) A coin flip that is softened by `temperature`, so that it has gradients.
RelaxedOneHotCategorical(0.5, p) The Gumbel-softmax: a one-hot draw that is softened by `temperature`.
Bernoulli(p) 1 with the chance that `probs` or `logits` gives, and otherwise 0.
Binomial(10, 0.5) The count of successes in `total_count` trials.
Geometric(0.2) The count of failures before the first success.
NegativeBinomial(3, 0.5) The count of successes before `total_count` failures.
Poisson(4) The count of events, for a mean of `rate`.
Categorical({ logits = logits }) A class from 0, by the `probs` or `logits` along the last axis.
OneHotCategorical(p) A class, as a one-hot vector.
Multinomial(10, p) The count of each class in `total_count` draws.
Independent(distributions.Normal(m, 1), 1) A distribution whose last batch axes have become part of its event.
MixtureSameFamily(distributions.Categorical(p), distributions.Normal(x, 1)) A mixture of the components along their last batch axis.
TransformedDistribution(distributions.Normal(0, 1), distributions.ExpTransform()) The draws of a distribution, passed through transforms.
]]),
   },
   {
      class = "Distribution",
      sample = "distributions.Normal(0, 1)",
      entries = {
         sample = "print(distributions.Normal(x, 1):sample(5))",
         rsample = "distributions.Normal(w, 1):rsample().requires_grad",
         log_prob = "distributions.Normal(0, 1):log_prob(x)",
         entropy = "distributions.Bernoulli(p):entropy()",
         cdf = "distributions.Normal(0, 1):cdf(x)",
         icdf = "distributions.Normal(0, 1):icdf(p)",
         expand = "distributions.Normal(x, 1):expand({ 2, 3 }).batch_shape",
      },
   },
   {
      title = "Divergences",
      of = "grain.distributions",
      entries = {
         kl_divergence = "distributions.kl_divergence(distributions.Normal(x, 1), distributions.Normal(0, 1))",
         register_kl = [[
distributions.register_kl(distributions.HalfCauchy, distributions.HalfCauchy, function(first, second)
   return ((first.scale + second.scale):square() / (4 * first.scale * second.scale)):log()
end)]],
      },
   },
   {
      title = "Transforms",
      of = "grain.distributions",
      entries = {
         AffineTransform = {
            "distributions.AffineTransform(1, 2)(x)",
            args = { "loc? any", "scale? any", "event_dim? any", "options? table" },
            by_name = true,
         },
         ExpTransform = "distributions.ExpTransform()(x)",
         PowerTransform = "distributions.PowerTransform(2)(y)",
         SigmoidTransform = "distributions.SigmoidTransform().inv(p)",
         SoftplusTransform = "distributions.SoftplusTransform()(x)",
         TanhTransform = "distributions.TanhTransform()(x)",
         ComposeTransform = "distributions.ComposeTransform({ distributions.ExpTransform(), distributions.PowerTransform(2) })(x)",
         Transform = "distributions.Transform({ forward = grain.neg, inverse = grain.neg, log_abs_det_jacobian = function(t) return t:zeros_like() end })(x)",
      },
   },
   {
      class = "Transform",
      sample = "distributions.ExpTransform()",
      entries = { log_abs_det_jacobian = "distributions.ExpTransform():log_abs_det_jacobian(x, x:exp())" },
   },
   {
      title = "Generators",
      of = "grain",
      entries = {
         Generator = 'print(grain.randn(3, { generator = grain.Generator(7, { device = "cpu" }) }))',
      },
   },
   {
      class = "Generator",
      sample = "grain.Generator(7)",
      entries = {
         run = "print(grain.Generator(7):run(grain.randn, 3))",
         seed = "grain.Generator():seed(7);",
      },
   },
}
