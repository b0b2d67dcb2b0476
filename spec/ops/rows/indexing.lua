-- Indexing, searching and rearranging that are composed of gather, scatter and sort.

local rows = require "spec.support.rows"
local T, I, B = rows.T, rows.I, rows.B

local function scatter_reduce(reduce, include_self)
   return {
      "scatter_reduce",
      T(2, 3),
      2,
      I(3, 2, 4):holding(2, 0, 2, 2, 1, 1, 0, 1),
      T(2, 4),
      reduce,
      { include_self = include_self },
      torch = ("a.scatter_reduce(1, b, c, '%s', include_self=%d > 0)"):format(
         reduce,
         include_self and 1 or 0
      ),
   }
end

local function apart(x, i, j)
   return x[{ i, {}, j }]
end

local function assigned(x, i, j, values)
   local y = x:clone()
   y[{ {}, i, j }] = values
   return y
end

local function rising()
   return T(5):holding(-1, 0, 0, 1, 1.5):constant()
end

local function ties()
   return T(2, 4):holding(1, -1, 1, 0.5, 0, 2, 2, 0):constant()
end

local UNSORTED = { integer = "those inputs are not sorted", bool = "those inputs are not sorted" }

-- stylua: ignore
return {
   scatter_reduce("sum", false),
   scatter_reduce("prod", true),
   scatter_reduce("mean", false),
   scatter_reduce("amax", true),
   scatter_reduce("amin", false),
   { "unflatten", T(2, 6), 2, { -1, 2 }, torch = "a.unflatten(1, (-1, 2))" },
   { "index_by_all", T(2, 2, 3), I(2, 2, 1), I(3, 2), call = apart, torch = "a[b, :, c]" },
   { "put_by_all", T(2, 2, 3), I(2, 2):holding(1, 0), I(3, 2), T(2), call = assigned, torch = "a.movedim(0, -1).index_put((b, c), d[:, None]).movedim(-1, 0)" },
   { "index_put", T(3, 2), { I(3, 4):holding(0, 2, 0, 1), I(2, 4):holding(1, 0, 1, 1) }, T(4), true, torch = "a.index_put((b, c), d, True)" },
   { "take", T(2, 3), I(6, 2, 2), torch = "a.take(b)" },
   { "take_along_dim", T(2, 3), I(3, 1, 2), 2, torch = "a.take_along_dim(b, 1)" },
   { "masked_scatter", T(2, 3), B(3):holding(1, 0, 1), T(5), torch = "a.masked_scatter(b, c)" },
   { "fill_diagonal", T(3, 2), 1, torch = "a.clone().fill_diagonal_(1)" },
   { "searchsorted", rising(), T(2, 3):holding(-2, -1, 0, 0.5, 1.5, 2), torch = "torch.searchsorted(a, b)", skip = UNSORTED },
   { "bucketize", T(4):holding(-2, 0, 1, 2), rising(), { right = true }, torch = "torch.bucketize(a, b, right=True)", skip = UNSORTED },
   { "isin", ties(), T(3):holding(2, -1, 7), torch = "torch.isin(a, b)" },
   { "unique", ties(), { return_inverse = true, return_counts = true }, torch = "a.unique(return_inverse=True, return_counts=True)" },
   { "unique", I(2, 2, 5):holding(1, 0, 1, 0, 1, 0, 1, 0, 0, 1), { axis = 2, return_inverse = true }, torch = "a.unique(dim=1, return_inverse=True)" },
   { "unique_consecutive", ties(), { return_counts = true }, torch = "a.unique_consecutive(return_counts=True)" },
   { "quantile", T(4, 2), T(2):within(0, 1):holding(0.25, 0.875), 1, torch = "a.quantile(b, 0)" },
   { "quantile", T(2, 3), 0.3, { interpolation = "higher" }, torch = "a.quantile(0.3, interpolation='higher')" },
   { "kthvalue", T(3, 2), 2, 1, torch = "a.kthvalue(2, 0)", skip = { integer = "PyTorch leaves the index of a tie open" } },
   { "mode", ties(), torch = "a.mode()" },
   { "tril_indices", 4, 3, -1, torch = "torch.tril_indices(4, 3, -1)" },
   { "triu_indices", 3, 4, -1, torch = "torch.triu_indices(3, 4, -1)" },
   { "atleast_1d", T(2), torch = "torch.atleast_1d(a)" },
   { "atleast_2d", T(2), torch = "torch.atleast_2d(a)" },
   { "hstack", { T(2, 1), T(2, 2) }, torch = "torch.hstack((a, b))" },
   { "vstack", { T(2), T(1, 2) }, torch = "torch.vstack((a, b))" },
   { "dstack", { T(2), T(2) }, torch = "torch.dstack((a, b))" },
   { "column_stack", { T(2), T(2, 2) }, torch = "torch.column_stack((a, b))" },
   { "block_diag", T(2, 1), T(2), torch = "torch.block_diag(a, b)" },
   { "broadcast_tensors", T(2, 1), T(3), torch = "torch.broadcast_tensors(a, b)" },
   { "meshgrid", T(2), T(3), { indexing = "xy" }, torch = "torch.meshgrid(a, b, indexing='xy')" },
   { "cartesian_prod", T(2), T(3), torch = "torch.cartesian_prod(a, b)" },
   { "rot90", T(2, 3), -1, torch = "a.rot90(-1)" },
   { "empty_like", T(2), torch = "torch.zeros_like(a)" },
   { "logspace", -1, 2, 4, 2, torch = "torch.logspace(-1, 2, 4, 2)" },
}
