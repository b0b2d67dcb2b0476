-- Products and functions of matrices that need no factorisation.

local rows = require "spec.support.rows"
local T, I = rows.T, rows.I

local function heavy()
   return T(3, 3):within(1, 2):holding(2, 0.5, -0.25, 0.75, -1.5, 0.5, -0.5, 0.25, 1.75)
end

-- stylua: ignore
local list = {
   { "linalg_solve_triangular", heavy(), T(2, 3, 2), { upper = false }, torch = "torch.linalg.solve_triangular(a, b, upper=False)" },
   { "linalg_solve_triangular", heavy(), T(2, 3), { upper = false, left = false, unitriangular = true }, torch = "torch.linalg.solve_triangular(a, b, upper=False, left=False, unitriangular=True)" },
   { "cholesky_solve", T(3, 2), heavy(), true, torch = "torch.cholesky_solve(a, b.triu(), True)" },
   { "addmm", T(2), T(2, 2), T(2, 2), { beta = 2, alpha = 3 }, torch = "a.addmm(b, c, beta=2, alpha=3)" },
   { "baddbmm", T(2, 1, 1), T(2, 1, 2), T(2, 2, 2), torch = "a.baddbmm(b, c)" },
   { "tensordot", T(2, 1, 3), T(3, 2, 2), { a_axes = { 3, 1 }, b_axes = { 1, 2 } }, torch = "torch.tensordot(a, b, ([2, 0], [0, 1]))" },
   { "inner", T(2, 2), T(3, 2), torch = "a.inner(b)" },
   { "bilinear", T(2, 1), T(2, 2), T(3, 1, 2), T(3), torch = "F.bilinear(a, b, c, d)" },
   { "kron", T(2, 2), T(2), torch = "a.kron(b)" },
   { "trace", T(2, 3), torch = "a.trace()" },
   { "linalg_cross", T(2, 3), T(1, 3), torch = "torch.linalg.cross(a, b)" },
   { "linalg_vecdot", T(2, 2), T(2), torch = "torch.linalg.vecdot(a, b)" },
   { "linalg_multi_dot", { T(1, 2), T(2, 3), T(3) }, torch = "torch.linalg.multi_dot((a, b, c))" },
   { "linalg_matrix_power", T(2, 2):within(-1, 1), 5, torch = "torch.linalg.matrix_power(a, 5)" },
   { "linalg_matrix_exp", T(2, 2, 2):holding(0.25, 0, 0.5, 0.125, -1, 2, -3, 0.5), torch = "torch.linalg.matrix_exp(a)" },
   { "linalg_vector_norm", T(2, 3), 3, 2, torch = "torch.linalg.vector_norm(a, 3, 1)" },
   { "linalg_matrix_norm", T(2, 1, 3), math.huge, { 3, 1 }, true, torch = "torch.linalg.matrix_norm(a, math.inf, (2, 0), True)" },
   { "linalg_norm", T(2, 3), "fro", torch = "torch.linalg.norm(a, 'fro')" },
   { "linalg_lu_solve", heavy(), I(4, 3):holding(3, 3, 3), T(3, 1), torch = "torch.linalg.lu_solve(a, b.int(), c)" },
}

for _, row in ipairs(list) do
   row.any_device = true
end

return list
