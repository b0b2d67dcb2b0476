-- Special functions, integer arithmetic and other elementwise composites.

local rows = require "spec.support.rows"
local T, I, B = rows.T, rows.I, rows.B

local NO_BOOL = { bool = "grain refuses arithmetic that has no meaning for bools" }

-- stylua: ignore
return {
   { "erfc", T(3), torch = "a.erfc()" },
   { "erfinv", T(4):within(-0.9, 0.9), torch = "a.erfinv()" },
   { "lgamma", T(4):holding(-1.375, 0.25, 1.5, 30), torch = "a.lgamma()" },
   { "digamma", T(3):holding(-1.375, 0.5, 30), torch = "a.digamma()", skip = { gradient = "PyTorch's trigamma has only nine digits; the row of polygamma tests this gradient" } },
   { "polygamma", 2, T(3):within(0.75, 2), torch = "torch.polygamma(2, a)" },
   { "xlogy", T(3):holding(0, 1.5, -1), T(2, 1):within(0.5, 2), torch = "torch.xlogy(a, b)" },
   { "logit", T(4):within(0, 1):holding(0.0625, 0.25, 0.625, 0.9375), 0.125, torch = "a.logit(0.125)" },
   { "logaddexp", T(2, 1), T(3), torch = "torch.logaddexp(a, b)" },
   { "hypot", T(2, 1), T(3), torch = "torch.hypot(a, b)" },
   { "fmod", T(2, 2), T(2):holding(0.703125, -0.640625), torch = "torch.fmod(a, b)", skip = NO_BOOL },
   { "floor_divide", T(2, 2):constant(), T(2):holding(0.703125, -0.640625):constant(), torch = "a // b", skip = NO_BOOL },
   { "floor_divide", I(9, 5), -2, torch = "a // -2" },
   { "bitwise_and", I(16, 4), I(16, 4), torch = "a & b" },
   { "bitwise_or", B(4), B(4), torch = "a | b" },
   { "bitwise_xor", I(16, 4), -3, torch = "a ^ -3" },
   { "bitwise_not", I(16, 4), torch = "~a" },
   { "bitwise_left_shift", I(16, 4), I(5, 4), torch = "a << b" },
   { "bitwise_right_shift", -100, I(5, 4), torch = "-100 >> a" },
}
