-- Matrix multiplication and factorisations.

return {
   title = "Linear algebra",
   holds = "Matrix multiplication, solvers and factorisations",
   guide = "ops.md",
   {
      title = "Matrix multiplication",
      of = "grain",
      entries = {
         matmul = "a:matmul(m)",
         mm = "a:mm(m)",
         mv = "m:mv(x)",
         dot = "x:dot(y)",
         outer = "x:outer(y)",
         bmm = "sequences:bmm(grain.randn(2, 8, 3))",
         cholesky_solve = "m:cholesky_solve(grain.linalg.cholesky(a))",
         einsum = 'grain.einsum("ij,j->i", m, x)',
      },
   },
   {
      title = "Solvers and factorisations",
      of = "grain.linalg",
      text = "Solvers and factorisations, of one matrix or a batch.",
      entries = {
         cholesky = "grain.linalg.cholesky(a)",
         det = "grain.linalg.det(a)",
         slogdet = "grain.linalg.slogdet(a)",
         inv = "grain.linalg.inv(a)",
         pinv = "grain.linalg.pinv(batch)",
         solve = "grain.linalg.solve(a, grain.tensor({ 1, 2 }))",
         solve_triangular = "grain.linalg.solve_triangular(a:triu(), m, { upper = true })",
         lstsq = "grain.linalg.lstsq(batch, grain.randn(8, 1))",
         eigh = "grain.linalg.eigh(batch:t():matmul(batch))",
         qr = "grain.linalg.qr(batch)",
         svd = "grain.linalg.svd(batch, { full_matrices = false })",
      },
   },
}
