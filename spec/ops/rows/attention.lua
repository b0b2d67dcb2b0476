-- Attention's options, and rotary position embedding. Plain attention is in sequence.lua.

local rows = require "spec.support.rows"
local T, I, B = rows.T, rows.I, rows.B

local SDPA, F = "scaled_dot_product_attention", "F.scaled_dot_product_attention"

--- PyTorch's attention, where `rule` says whether the query at position i sees the key at position j.
local function seeing(rule, positions, keys)
   return ("(lambda i, j: %s(a, b, c, %s, enable_gqa=True))(torch.arange(%s)[:, None], torch.arange(%d))"):format(
      F,
      rule,
      positions,
      keys
   )
end

--- RoPE as a product of complex numbers. `first` and `second` slice the members of each pair.
local function turned(first, second, joined, scale)
   return (
      "(lambda z: torch.cat([%s, a[..., 2 * len(c):]], -1))"
      .. "(torch.complex(a[..., %s], a[..., %s]) * %g * torch.exp(1j * (b[..., None].float() * c.float()).double()))"
   ):format(joined, first, second, scale)
end

local HALVES = turned(":len(c)", "len(c):2 * len(c)", "z.real, z.imag", 1)
local NEIGHBOURS = turned("0:2 * len(c):2", "1:2 * len(c):2", "torch.view_as_real(z).flatten(-2)", 1.25)

-- stylua: ignore
return {
   { SDPA, T(2, 4, 3, 2), T(2, 2, 3, 2), T(2, 2, 3, 3), { causal = true }, torch = F .. "(a, b, c, is_causal=True, enable_gqa=True)" },
   { SDPA, T(6, 2, 2), T(2, 3, 2), T(2, 3, 1), T(6, 1, 3), { enable_gqa = true }, torch = F .. "(a, b, c, d, enable_gqa=True)", skip = { empty = "no heads of q cannot share several of k" } },
   { SDPA, T(2, 2, 2, 2), T(2, 2, 3, 2), T(2, 2, 3, 2), { bias = T(1, 2, 2, 3), mask = B(2, 1, 1, 3):holding(1, 1, 0, 0, 1, 1) }, torch = F .. "(a, b, c, torch.where(e, d, -math.inf))" },
   { SDPA, T(2, 3, 2), T(2, 3, 2), T(2, 3, 2), { bias = T(3, 3), mask = T(2, 1, 3) }, torch = F .. "(a, b, c, d + e)" },
   { SDPA, T(2, 1, 4, 2), T(2, 1, 5, 2), T(2, 1, 5, 2), { window = 2 }, torch = seeing("(j <= i) & (j > i - 2)", "1, 5", 5) },
   { SDPA, T(2, 2, 2, 2), T(2, 1, 6, 2), T(2, 1, 6, 2), { key_length = I(7, 1):holding(4), window = 3 }, torch = seeing("(j <= i) & (j > i - 3)", "2, 4", 6) },
   { SDPA, T(2, 4, 1, 2), T(2, 2, 5, 2), T(2, 2, 5, 2), { key_length = I(6, 1):holding(3) }, torch = F .. "(a, b[..., :3, :], c[..., :3, :], enable_gqa=True)" },
   { SDPA, T(1, 2, 6, 2), T(1, 2, 6, 2), T(1, 2, 6, 2), { offsets = I(7, 4):holding(0, 2, 2, 5) }, torch = seeing("((i < 2) == (j < 2)) & (i < 5) & (j < 5)", "6", 6) },
   { SDPA, T(1, 2, 5, 2), T(1, 1, 5, 2), T(1, 1, 5, 2), { offsets = I(6, 3):holding(0, 3, 5), causal = true }, torch = seeing("((i < 3) == (j < 3)) & (j <= i)", "5", 5) },

   { "rope", T(2, 2, 3, 4), I(5000, 3), T(2):constant(), torch = HALVES },
   { "rope", T(2, 2, 3, 7), I(5000, 2, 1, 3), T(3):constant(), { interleaved = true, scale = 1.25 }, torch = NEIGHBOURS },
   { "rope", T(3, 6), I(9, 3), T(2), torch = HALVES, skip = { differences = "the angles are rounded to float32", second = "the angles are rounded to float32" } },
}
