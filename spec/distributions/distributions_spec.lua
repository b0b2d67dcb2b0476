-- What all distributions share: shapes, edge cases, transforms of functions, and bad input.

local grain = require "grain"

local D = grain.distributions

local F64 = { dtype = "float64" }

describe("a distribution", function()
   before_each(function()
      grain.seed(1)
   end)

   it("draws in the shape of the samples, then the batch, then the event", function()
      local d = D.Dirichlet(grain.ones(2, 3, { requires_grad = true }))
      assert.same({ { 2 }, { 3 } }, { d.batch_shape, d.event_shape })
      assert.same({ { 2, 3 }, { 5, 4, 2, 3 } }, { d:sample().shape, d:rsample({ 5, 4 }).shape })
      assert.same({ false, true }, { d:sample().requires_grad, d:rsample().requires_grad })
      assert.same({ 7, 2 }, d:expand({ 7, 2 }):entropy().shape)
      assert.equal("Dirichlet(batch 2, events 3)", tostring(d))
      assert.same(
         { "int64", "float64" },
         { D.Categorical({ 1, 2 }):sample().dtype, D.Normal(0, 1, F64):sample().dtype }
      )
   end)

   it("gives -inf for an impossible value, and no NaN gradient", function()
      local rate = grain.tensor(2, { requires_grad = true })
      local y = D.Gamma(rate, rate):log_prob({ -1, 1 })
      assert.close({ -math.huge, 2 * math.log(2) - 2 }, y)
      assert.is_true(grain.grad(y[2], rate):isfinite():item())
      assert.close({ -math.huge, -math.huge }, D.Poisson(1):log_prob({ -1, 0.5 }))
      local squash = D.ComposeTransform({ D.TanhTransform(), D.ExpTransform() })
      local squashed = D.TransformedDistribution(D.Normal(0, 1), squash)
      assert.close({ -math.huge, -math.log(2 * math.pi) / 2, -math.huge }, squashed:log_prob({ -1, 1, 3 }))
      assert.close({ 0, 0.5, 1 }, squashed:cdf({ -1, 1, 3 }))
      assert.close(
         -0.125 - math.log(2 * math.pi) / 2,
         D.TransformedDistribution(squashed, squash.inv):log_prob(0.5)
      )
      assert.close({ 0, -math.huge }, D.Bernoulli(0):log_prob({ 0, 1 }))

      local logits = grain.tensor({ 0, -math.huge, 0 }, { requires_grad = true })
      local masked = D.Categorical({ logits = logits })
      assert.close({ math.log(2), 0, 0, 0 }, { masked:entropy(), grain.grad(masked:entropy(), logits) })
      assert.is_false(masked:sample(200):eq(1):any():item())
      assert.close(math.huge, D.kl_divergence(D.Categorical({ 1, 1, 1 }), masked))
   end)

   it("keeps its digits in a tail", function()
      assert.close(-200, D.Bernoulli({ logits = 200 }):log_prob(0))
      assert.close(1, D.Normal(0, 1):cdf(-10) / 7.619853e-24, 1e-4)
      assert.is_true(D.Beta(1e-3, 1e-3):log_prob(D.Beta(1e-3, 1e-3):sample(100)):isfinite():all():item())
   end)

   it("keeps its digits at a large concentration", function()
      -- PyTorch's values in float64.
      assert.close(5.9888167, D.Gamma(1e6, 1e6):log_prob(1), 1e-6)
      assert.close(5.8772435, D.Beta(1e5, 1e5):log_prob(0.5), 1e-6)
      assert.close(-0.9189388, D.StudentT(1e6):log_prob(0), 1e-6)
      -- Such a gamma distribution is nearly normal.
      assert.close(math.log(2 * math.pi * math.exp(1) / 1e6) / 2, D.Gamma(1e6, 1e6):entropy(), 1e-5)
      local divergence = D.kl_divergence(D.Gamma(1e6, 1), D.Gamma(1e6 + 1000, 1))
      assert.close(0.5, divergence, 1e-3)
      assert.equal("float32", divergence.dtype)
   end)

   it("knows the density and its gradient at a draw that tanh has rounded to 1", function()
      local mean = grain.tensor({ 30, -12, 6, 0.5 }, { requires_grad = true })
      local function squashed(loc)
         return D.TransformedDistribution(
            D.Normal(loc, 0.1),
            { D.TanhTransform(), D.AffineTransform(0.3, 0.1) }
         )
      end
      local function density(loc)
         local d = squashed(loc)
         return d:log_prob(grain.scope(d.rsample, d))
      end
      local normal = D.Normal(mean, 0.1)
      local x = grain.Generator(1):run(normal.rsample, normal)
      local found = grain.Generator(1):run(density, mean)
      assert.close(normal:log_prob(x) + 2 * x:cosh():log() - math.log(0.1), found, 1e-4)
      assert.close(2 * x:tanh(), grain.grad(found:sum(), mean), 1e-4)

      local compiled, ours, twin = grain.compile(grain.vmap(density)), grain.Generator(1), grain.Generator(1)
      for _ = 1, 3 do
         assert.close(twin:run(density, mean:detach()), ours:run(compiled, mean:detach()), 1e-6)
      end
      local d = squashed(mean:detach())
      local draw = grain.compile(function()
         return d:rsample()
      end)
      assert.is_true(d:log_prob(draw()):isfinite():all():item())
      assert.is_true(d:log_prob(d:sample()):isfinite():all():item())
      assert.close(d:log_prob(0.3), d:log_prob(d:rsample():fill_(0.3)), 0)
   end)

   it("has gamma draws whose first and second derivatives are those of their moments", function()
      local a = grain.tensor({ 0.5, 3, 50 }, { dtype = "float64", requires_grad = true })
      local square = D.Gamma(a, 1):rsample(3000):square():mean(1) -- a (a + 1)
      local slope = grain.grad(square:sum(), a, { create_graph = true })
      assert.close({ 1, 1, 1 }, slope / (2 * a + 1), 0.12)
      assert.close({ 2, 2, 2 }, grain.grad(slope:sum(), a), 0.05)
   end)

   it("is compiled and mapped, and follows a generator", function()
      local function draw(p)
         local classes, shares = D.Categorical(p), D.Dirichlet(p)
         return classes:log_prob(classes:sample())
            + shares:log_prob(shares:rsample())
            + D.Poisson(p):sample():sum()
      end
      local mapped, ps = grain.vmap(draw), grain.ones(4, 3)
      local compiled, ours, twin = grain.compile(mapped), grain.Generator(1), grain.Generator(1)
      for _ = 1, 3 do
         assert.close(twin:run(mapped, ps), ours:run(compiled, ps), 0)
      end
      assert.is_true(mapped(ps):std():item() > 0)
      assert.raises("must be finite and at least 0", ours.run, ours, compiled, -ps)
   end)

   it("is exported", function()
      local path = require("spec.support.system").folder() .. "/model.h5"
      grain.export(function(x)
         return D.Exponential(x):log_prob(x)
      end, grain.ones(2), path)
      assert.close({ math.log(2) - 4, -1 }, grain.import(path)(grain.tensor({ 2, 1 })))
   end)

   it("takes a transform and a divergence of your own", function()
      local cube = D.Transform({
         forward = function(x)
            return x ^ 3
         end,
         inverse = function(y)
            return y ^ (1 / 3)
         end,
         log_abs_det_jacobian = function(x)
            return (3 * x:square()):log()
         end,
         increasing = true,
      })
      local d = D.TransformedDistribution(D.Uniform(0, 4), cube)
      assert.close({ -math.log(48), 0.5 }, { d:log_prob(8), d:cdf(8) })
      assert.raises("no formula from Pareto to Weibull", D.kl_divergence, D.Pareto(1, 1), D.Weibull(1, 1))
      D.register_kl(D.Weibull, D.Pareto, function(p, q)
         return p.scale + q.alpha
      end)
      assert.close(5, D.kl_divergence(D.Weibull(2, 1), D.Pareto(1, 3)))
   end)

   it("explains bad input", function()
      local normal = D.Normal(grain.zeros(2), 1)
      assert.raises("Normal: 'scale' must be finite and above 0", D.Normal, 0, 0)
      assert.raises("Normal: 'loc' must be finite", D.Normal, grain.tensor(0 / 0), 1)
      assert.raises("shapes 2 and 3 do not broadcast", D.Normal, grain.zeros(2), grain.ones(3))
      assert.raises("give exactly one of 'probs', 'logits'", D.Bernoulli, 0.5, 0)
      assert.raises("'high - low' must be finite and above 0", D.Uniform, 1, 1)
      local factor = { { 2, 0 }, { 1, 2 } }
      assert.raises("'covariance_matrix' must be symmetric", D.MultivariateNormal, { 0, 0 }, factor)
      local full = { scale_tril = { { 2, 1 }, { 1, 2 } } }
      assert.raises("'scale_tril' must be 0 above its diagonal", D.MultivariateNormal, { 0, 0 }, full)
      assert.raises("'probs' must hold vectors", D.Categorical, 1)
      assert.raises("have no gradient; use sample", normal.rsample, D.Poisson(1))
      assert.raises("does not end in the event's shape", normal.log_prob, D.Dirichlet({ 1, 1 }), { 1, 0, 0 })
      assert.raises("shapes 3 and 2 do not broadcast", normal.log_prob, normal, grain.ones(3))
      assert.raises("with a colon", normal.sample, 3)
      assert.raises("did you mean 'Normal'", function()
         return D.Nromal
      end)
   end)
end)
