-- Every family and divergence against torch.distributions, on the lines of cases.txt.

local check = require "grain.core.check"
local grain = require "grain"

local distributions = grain.distributions

local DRAWS = 4000
local EXPECTED = grain.data.read_json("spec/distributions/expected.json")

--- What PyTorch computes and grain has no formula for.
local LACKING = {
   Binomial = { entropy = true },
   Categorical = { mean = true, variance = true }, -- NaN in PyTorch
   Chi2 = { cdf = true },
   Gamma = { cdf = true },
   InverseGamma = { cdf = true },
   Multinomial = { entropy = true },
   Uniform = { mode = true }, -- NaN in PyTorch
}

--- The two parts of a line, and the tensors in it that require gradients.
local function evaluate(line, dtype)
   local leaves, names = {}, check.merge(distributions)
   function names.N(values)
      leaves[#leaves + 1] = grain.tensor(values, { dtype = dtype, requires_grad = true })
      return leaves[#leaves]
   end
   function names.T(...)
      return names.N({ ... })
   end
   function names.M(...)
      return names.T(...):view(2, 2)
   end
   function names.S(...)
      local matrix = names.M(...)
      return (matrix + matrix:t()) / 2
   end
   function names.C(...)
      return grain.tensor({ ... }, { dtype = dtype })
   end
   function names.L(...)
      return { ... }
   end
   function names.K(name, value)
      return { [name] = value }
   end
   local d, other = setfenv(assert(loadstring("return " .. line:gsub(" | ", ", "))), names)()
   return d, other, leaves
end

local function expected_for(line)
   local expected = {}
   for name, text in pairs(assert(EXPECTED[line], "run scripts/expected-values distributions")) do
      expected[name] = {}
      for word in text:gmatch("%S+") do
         table.insert(expected[name], tonumber(word))
      end
   end
   return expected
end

local function gradients(y, leaves)
   local found = { grain.grad(y:sum(), leaves, { allow_unused = true, retain_graph = true }) }
   for i, leaf in ipairs(leaves) do
      found[i] = (found[i] or leaf:zeros_like()):flatten()
   end
   return grain.cat(found)
end

local function check_formulas(line, dtype, tolerance)
   local expected, d, other, leaves = expected_for(line), evaluate(line, dtype)
   local y = expected.kl and distributions.kl_divergence(d, other) or d:log_prob(other)
   assert.equal(dtype, y.dtype)
   assert.close(expected.kl or expected.log_prob, y, tolerance)
   assert.close(expected.gradients, gradients(y, leaves), math.max(tolerance, 1e-7))
   local lacking = LACKING[line:match("%w+")] or {}
   for _, name in ipairs({ "mean", "variance", "mode", "entropy", "cdf", "icdf" }) do
      local function compute()
         return type(d[name]) == "function" and d[name](d, name == "icdf" and 0.3 or other) or d[name]
      end
      if lacking[name] then
         assert.raises("has no formula", compute)
      elseif expected[name] then
         assert.close(expected[name], compute(), tolerance)
      end
   end
end

--- A share of the draws has a standard error of at most 0.008. The gradients' is estimated from 10 runs.
local function check_draws(line)
   grain.seed(1)
   local expected, d, values, leaves = expected_for(line), evaluate(line, "float32")
   local draws = d.has_rsample and d:rsample(DRAWS, 1) or d:sample(DRAWS, 1)
   assert.close(expected.share_below, draws:le(values):to("float32"):mean(1), 0.03)
   assert.is_true(d:log_prob(draws):isfinite():all():item())
   assert.equal(expected.draw_gradients ~= nil, d.has_rsample)
   if d.has_rsample then
      local runs = {}
      for i, part in ipairs({ (draws - values):tanh():chunk(10) }) do
         runs[i] = gradients(part:mean(1), leaves)
      end
      runs = grain.stack(runs)
      local miss = (runs:mean(1) - grain.tensor(expected.draw_gradients)):abs()
      assert.is_true(miss:le(5 * runs:std(1) / math.sqrt(10) + 1e-4):all():item())
   end
end

describe("as in PyTorch,", function()
   for line in io.lines("spec/distributions/cases.txt") do
      if not line:find("^#") then
         it(line, function()
            check_formulas(line, "float64", 1e-9)
            check_formulas(line, "float32", 1e-4)
            if not expected_for(line).kl then
               check_draws(line)
            end
         end)
      end
   end
end)
