-- Composite reductions, running extremes, distances and likelihoods.

local rows = require "spec.support.rows"
local T = rows.T

local function with_nan()
   return T(2, 2):holding(0 / 0, 1, 0.5, -1.5)
end

local NOT_FINITE = { differences = "the inputs are not finite" }
local FLOATS_ONLY =
   { integer = "a prediction must be floating-point", bool = "a prediction must be floating-point" }

-- stylua: ignore
return {
   { "amax", T(2, 2):holding(1, 1, 0.5, -1), 2, torch = "a.amax(1)" },
   { "amin", T(2, 2), torch = "a.amin()" },
   { "aminmax", T(2, 2), 1, true, torch = "a.amin(0, True), a.amax(0, True)" },
   { "var_mean", T(2, 3), 2, torch = "torch.var_mean(a, 1)" },
   { "std_mean", T(3), { correction = 0 }, torch = "torch.std_mean(a, correction=0)" },
   { "count_nonzero", T(2, 2):holding(0, 1, -1, 2), 2, torch = "a.count_nonzero(1)" },
   { "nansum", with_nan(), 2, torch = "a.nansum(1)", skip = NOT_FINITE },
   { "nanmean", with_nan(), 2, torch = "a.nanmean(1)", skip = NOT_FINITE },
   { "diff", T(2, 3), 2, { prepend = T(2, 1) }, torch = "a.diff(2, prepend=b)" },
   { "trapezoid", T(3, 2), T(3), { axis = 1 }, torch = "torch.trapezoid(a, b, dim=0)", skip = { empty = "PyTorch gives zeros that have no gradient" } },
   { "cov", T(2, 3), torch = "a.cov()" },
   { "corrcoef", T(2, 3), torch = "a.corrcoef()" },
   { "cummax", T(5):holding(0.5, -1, 1, 0.75, 2), 1, torch = "a.cummax(0)" },
   { "cummin", T(3, 2), 1, torch = "a.cummin(0)" },
   { "logcumsumexp", T(5), 1, torch = "a.logcumsumexp(0)" },
   { "dist", T(2, 2), T(2), 3, torch = "a.dist(b, 3)" },
   { "pairwise_distance", T(2, 2), T(2), torch = "F.pairwise_distance(a, b)" },
   { "cdist", T(2, 1, 2), T(3, 2), torch = "torch.cdist(a, b)" },
   { "pdist", T(3, 2), 1, torch = "F.pdist(a, 1) if len(a) else a.sum(1)" }, -- PyTorch crashes on no rows
   { "triplet_margin_loss", T(2, 2), T(2, 2), T(2, 2), 2, { swap = true }, torch = "F.triplet_margin_loss(a, b, c, 2, swap=True)", skip = FLOATS_ONLY },
   { "poisson_nll_loss", T(3), T(3):holding(0.5, 2, 3), { full = true }, torch = "F.poisson_nll_loss(a, b, full=True)", skip = FLOATS_ONLY },
   { "gaussian_nll_loss", T(2, 2), T(2, 2), T(2):within(0.5, 2), torch = "F.gaussian_nll_loss(a, b, c)", skip = FLOATS_ONLY },
}
