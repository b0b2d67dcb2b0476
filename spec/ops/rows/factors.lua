-- More factorisations, and what comes of them. They run on the CPU only.

local grain = require "grain"
local rows = require "spec.support.rows"
local T = rows.T

--- Its determinant is positive, its rows need swapping, and two of its eigenvalues are complex.
local function square()
   return T(3, 3):holding(0.5, -1.5, 0.25, 2, 0.75, -0.5, -0.25, 1, 1.75)
end

--- The order of eigenvalues and the phases of their vectors are arbitrary. This is free of both: it
--- weights each value, and each vector's squared magnitudes, by a function of the value.
local function eig(a)
   local values, vectors = grain.linalg.eig(a)
   local weights = (values:real() + values:imag()):sigmoid()
   return vectors:square():sum(-1):matmul(weights)
end

local function eigvals(a)
   return (grain.linalg.eigvals(a):sum(-1):sort())
end

-- stylua: ignore
local list = {
   { "linalg_lu", T(2, 3), torch = "torch.linalg.lu(a)" },
   { "linalg_lu", T(2, 3, 2), torch = "torch.linalg.lu(a)" },
   { "linalg_lu_factor", square(), torch = "torch.linalg.lu_factor(a)" },
   { "linalg_eig", square(), call = eig, torch = "(lambda w, v: v.abs().square() @ (w.real + w.imag).sigmoid())(*torch.linalg.eig(a))" },
   { "linalg_eigvals", square(), call = eigvals, torch = "torch.view_as_real(torch.linalg.eigvals(a)).sum(-1).sort()[0]" },
   { "linalg_eigvalsh", T(2, 2), torch = "torch.linalg.eigvalsh(a)", skip = { differences = "its gradient is for symmetric changes" } },
   { "linalg_svdvals", T(2, 3), torch = "torch.linalg.svdvals(a)" },
   { "linalg_matrix_norm", T(2, 3), "nuc", torch = "torch.linalg.matrix_norm(a, 'nuc')" },
   { "linalg_cond", square(), torch = "torch.linalg.cond(a)", skip = { empty = "PyTorch gives a zero that has no gradient" } },
   { "linalg_matrix_rank", T(2, 2, 2):holding(1, 2, 0.5, 1, 1, 2, 0.5, -1), torch = "torch.linalg.matrix_rank(a)" },
   { "logdet", square(), torch = "a.logdet()" },
}

for _, row in ipairs(list) do
   row.skip = row.skip or {}
   row.skip.half = "refused, as in PyTorch; the references are from float64"
end

return list
