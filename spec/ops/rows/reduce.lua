local rows = require "spec.support.rows"
local T, I = rows.T, rows.I

local INF, NAN = math.huge, 0 / 0
local AT_A_KINK = { differences = "these values lie on a kink" }
local NOT_FINITE = { differences = "these values are not finite" }

-- stylua: ignore
return {
   { "sum", T(2, 3, 4), torch = "a.sum()" },
   { "sum", T(2, 3, 4), 2, torch = "a.sum(1)" },
   { "sum", T(2, 3, 4), { 1, -1 }, { keepdim = true }, torch = "a.sum((0, -1), keepdim=True)" },
   { "sum", T(2, 1, 4), 2, torch = "a.sum(1)" },
   { "sum", T(2, 3), { mode = "precise" }, torch = "a.sum()" },
   { "mean", T(2, 3, 4), torch = "a.mean()" },
   { "mean", T(2, 3, 4), { 2, 3 }, { keepdim = true }, torch = "a.mean((1, 2), keepdim=True)" },
   { "max", T(2, 3, 4), torch = "a.max()" },
   { "max", T(2, 6):within(0, 0.1), 2, torch = "a.max(1).values" },
   { "max", T(2, 3, 4):within(0, 0.1), { 1, 3 }, torch = "a.amax((0, 2))" },
   { "min", T(2, 3, 4), -1, { keepdim = true }, torch = "a.min(-1, keepdim=True).values" },
   { "max", T(4):holding(1, NAN, 2, NAN), torch = "a.max()", skip = NOT_FINITE },
   { "min", T(2, 3):holding(1, NAN, NAN, -INF, 0, -INF), 2, torch = "a.min(1).values", skip = NOT_FINITE },
   { "argmax", T(2, 3, 4), torch = "a.argmax()" },
   { "argmax", T(2, 6):within(0, 0.1), 2, torch = "a.argmax(1)" },
   { "argmax", T(4):holding(1, 0 / 0, 2, 0 / 0), torch = "a.argmax()" },
   { "argmin", T(2, 3, 4), 1, { keepdim = true }, torch = "a.argmin(0, keepdim=True)" },
   { "prod", T(2, 3), torch = "a.prod()" },
   { "prod", T(2, 3, 2), { 1, 3 }, { keepdim = true }, torch = "a.prod(0, True).prod(2, True)" },
   { "prod", T(3, 3):holding(2, 0, 3, 0, 5, 0, 1, 2, 3), 2, torch = "a.prod(1)" },
   { "any", T(2, 3):holding(0, 0, 0, 0, NAN, 0), 2, torch = "a.any(1)" },
   { "any", T(2, 3), torch = "a.any()" },
   { "all", T(2, 3):holding(1, 0, 2, -1, 3, 1), -1, true, torch = "a.all(-1, True)" },

   { "var", T(3, 4), torch = "a.var()" },
   { "var", T(2, 3, 4), { 1, 3 }, { correction = 0, keepdim = true }, torch = "a.var((0, 2), correction=0, keepdim=True)" },
   { "std", T(3, 4), 2, torch = "a.std(1)" },
   { "std", T(3):holding(1, 1, 1), { correction = 0 }, torch = "a.std(correction=0)", skip = AT_A_KINK },
   { "norm", T(3, 4), torch = "a.norm()" },
   { "norm", T(2, 2):holding(0, 0, 3, 4), 2, torch = "a.norm(dim=1)", skip = AT_A_KINK },
   { "norm", T(3, 4), 1, { p = 1, keepdim = true }, torch = "a.norm(1, 0, True)" },
   { "norm", T(2, 3, 2), { 2, 3 }, { p = 3 }, torch = "a.norm(3, (1, 2))" },
   { "norm", T(2, 2):holding(0, 0, 0, 4), 2, { p = 0.5 }, torch = "a.norm(0.5, 1)", skip = AT_A_KINK },
   { "norm", T(2, 3), 2, { p = -1 }, torch = "a.norm(-1, 1)" },
   { "norm", T(3):holding(0, 2, -1):constant(), { p = 0 }, torch = "a.norm(0)" },
   { "norm", T(2, 3):holding(1, -2, 2, 0.5, 3, 1), 2, { p = INF }, torch = "a.norm(math.inf, 1)", skip = AT_A_KINK },
   { "norm", T(2, 3):within(0, 2), 2, { p = -INF }, torch = "a.norm(-math.inf, 1)" },
   { "logsumexp", T(3, 4), 2, torch = "a.logsumexp(1)" },
   { "logsumexp", T(2, 3, 2), { 1, 3 }, true, torch = "a.logsumexp((0, 2), True)" },
   { "logsumexp", T(4, 2):holding(1024, 1024, -INF, -INF, INF, 0, -INF, 1):constant(), -1, torch = "a.logsumexp(-1)" },

   { "cumsum", T(2, 3, 2), 2, torch = "a.cumsum(1)" },
   { "cumsum", T(2, 3), -1, torch = "a.cumsum(-1)" },
   { "cumprod", T(3, 2, 2), 1, torch = "a.cumprod(0)" },
   { "cumprod", T(3, 4):holding(2, 0, 3, 1, 0, 5, 0, 2, 1, 2, 3, 0), -1, torch = "a.cumprod(-1)" },

   { "sort", T(2, 11), torch = "a.sort(stable=True)" },
   { "sort", T(2, 3, 2), 2, { descending = true }, torch = "a.sort(dim=1, descending=True, stable=True)" },
   { "sort", T(7):holding(NAN, 0, INF, -INF, NAN, 0, -1), torch = "a.sort(stable=True)", skip = NOT_FINITE },
   { "argsort", T(2, 40):within(0, 0.2), torch = "a.argsort(stable=True)" },
   { "argsort", T(5):holding(1, NAN, 1, INF, 2), 1, true, torch = "a.argsort(dim=0, descending=True, stable=True)" },
   { "topk", T(2, 50), 3, torch = "[y.narrow(-1, 0, 3) for y in a.sort(descending=True, stable=True)]" },
   { "topk", T(4, 3), 2, 1, { largest = false }, torch = "[y.narrow(0, 0, 2) for y in a.sort(dim=0, stable=True)]" },
   { "median", T(3, 4), torch = "a.median()", skip = { empty = "an error, as for max; PyTorch gives NaN" } },
   { "median", T(2, 5, 2), 2, true, torch = "a.median(1, True).values" },
   { "median", T(2, 3):holding(1, NAN, 2, 3, 1, 2):constant(), -1, torch = "a.median(-1).values" },

   { "bincount", I(5, 12), torch = "a.bincount()" },
   { "bincount", I(3, 7), T(7):constant(), { minlength = 5 }, torch = "a.bincount(b, 5)", skip = { integer = "float64, where the harness expects int32", empty = "PyTorch drops the weights' dtype" } },
   { "histogram", T(4, 9):constant(), 4, torch = "a.histogram(4)" },
   { "histogram", T(20):constant(), 5, { range = { -1, 1.5 }, weight = T(20):within(0, 1):constant(), density = true }, torch = "a.histogram(5, range=(-1, 1.5), weight=b, density=True)" },
   { "histogram", T(7):holding(0, 1, 4, 5, -1, 0.5, 2):constant(), T(4):holding(0, 1, 2, 4):constant(), torch = "a.histogram(b)" },
   { "histc", T(4, 9):constant(), 7, torch = "a.histc(7)" },
   { "histc", T(7):holding(0, 1, 3, 4, -1, NAN, 2):constant(), { bins = 3, min = 0, max = 3 }, torch = "a.histc(3, 0, 3)" },
}
