-- Products and functions of matrices that need no factorisation.

local rows = require "spec.support.rows"
local T = rows.T

local function heavy()
   return T(3, 3):within(1, 2):holding(2, 0.5, -0.25, 0.75, -1.5, 0.5, -0.5, 0.25, 1.75)
end

-- stylua: ignore
local list = {
   { "linalg_solve_triangular", heavy(), T(2, 3, 2), { upper = false }, torch = "torch.linalg.solve_triangular(a, b, upper=False)" },
   { "linalg_solve_triangular", heavy(), T(2, 3), { upper = false, left = false, unitriangular = true }, torch = "torch.linalg.solve_triangular(a, b, upper=False, left=False, unitriangular=True)" },
   { "cholesky_solve", T(3, 2), heavy(), true, torch = "torch.cholesky_solve(a, b.triu(), True)" },
}

for _, row in ipairs(list) do
   row.any_device = true
end

return list
