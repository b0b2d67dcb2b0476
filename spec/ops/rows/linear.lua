local rows = require "spec.support.rows"
local T, I = rows.T, rows.I

local function einsum(equation, ...)
   local names = ("a, b, c, d, e"):sub(1, 3 * select("#", ...) - 2)
   return { torch = ("torch.einsum('%s', %s)"):format(equation, names), "einsum", equation, ... }
end

local function summing_early(row)
   local reason = "the operands' dtype, where PyTorch gives int64 if it sums one by itself"
   row.skip = { bool = reason, integer = reason }
   return row
end

-- stylua: ignore
return {
   { "matmul", T(2, 3), T(3, 4), torch = "a @ b" },
   { "matmul", T(3), T(3), torch = "a @ b" },
   { "matmul", T(3), T(2, 3, 4), torch = "a @ b" },
   { "matmul", T(2, 4, 3), T(3), torch = "a @ b" },
   { "matmul", T(2, 4, 3), T(3, 5), torch = "a @ b" },
   { "matmul", T(2, 1, 2, 3), T(3, 3, 2), torch = "a @ b" },
   { "matmul", T(2, 0), T(0, 3), torch = "a @ b", skip = { bool = "refused even when empty" } },
   { "dot", T(4), T(4), torch = "a.dot(b)" },
   { "outer", T(2), T(3), torch = "a.outer(b)" },
   { "mv", T(2, 3), T(3), torch = "a.mv(b)" },
   { "mm", T(2, 3), T(3, 4), torch = "a.mm(b)" },
   { "bmm", T(2, 3, 4), T(2, 4, 2), torch = "a.bmm(b)" },
   einsum("ij,jk->ik", T(2, 3), T(3, 4)),
   einsum("bhqd,bhkd->bkhq", T(2, 2, 3, 2), T(2, 2, 1, 2)),
   einsum("ba, cb", T(2, 3), T(4, 2)),
   einsum("i,J", T(2), T(3)),
   einsum("ij,ij->ij", T(2, 1), T(2, 3)),
   summing_early(einsum("ij,jk->k", T(2, 3), T(1, 3))),
   einsum("ii", T(3, 3)),
   einsum("ijiji->ji", T(2, 3, 2, 3, 2)),
   einsum("ij->", T(2, 3)),
   einsum("i...j->j...i", T(2, 3, 1, 2)),
   einsum("...ij,...jk", T(2, 1, 2, 3), T(3, 3, 2)),
   summing_early(einsum("...i,...i->i", T(2, 3), T(3))),
   einsum(",i->i", T(), T(3)),
   einsum("bi,oij,bj->bo", T(2, 3), T(3, 3, 4), T(2, 4)),
   einsum("ij,kl,jk,li,j", T(2, 3), T(3, 4), T(3, 3), T(4, 2), T(3)),
   { "einsum", "ij,j", { T(2, 3), T(3) }, torch = "torch.einsum('ij,j', [a, b])" },
   { "linear", T(2, 3), T(3, 4), T(4), torch = "F.linear(a, b.t(), c)" },
   { "linear", T(2, 2, 3), T(3, 4), torch = "F.linear(a, b.t())" },
   { "embedding", I(5, 2, 4), T(5, 3), torch = "F.embedding(a, b)" },
   { "embedding", I(5, 2, 4), T(5, 3), { padding_index = 1 }, torch = "F.embedding(a, b, padding_idx=1)", skip = { differences = "the padding row is used but not trained" } },
   { "quantize_weight", elsewhere = "spec/kernels/quantized_spec.lua" },
   { "quantized_embedding", elsewhere = "spec/kernels/quantized_spec.lua" },
   { "quantized_linear", elsewhere = "spec/kernels/quantized_spec.lua" },
   { "softmax", T(2, 11), torch = "a.softmax(-1)" },
   { "softmax", T(2, 3, 4), 2, torch = "a.softmax(1)" },
   { "log_softmax", T(2, 11), 2, torch = "a.log_softmax(1)" },
   { "log_softmax", T(2, 3, 4), 1, torch = "a.log_softmax(0)" },
}
