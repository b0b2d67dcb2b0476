-- Special functions, integer arithmetic and other elementwise composites.

local rows = require "spec.support.rows"
local T, I, B = rows.T, rows.I, rows.B

local NAN, INF = 0 / 0, math.huge
local NO_BOOL = { bool = "grain refuses arithmetic that has no meaning for bools" }
local NOT_FINITE = { differences = "the inputs are not finite" }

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
   { "exp2", T(3), torch = "a.exp2()" },
   { "deg2rad", T(2), torch = "a.deg2rad()" },
   { "rad2deg", T(2), torch = "a.rad2deg()" },
   { "frac", T(3), torch = "a.frac()" },
   { "sinc", T(4):holding(0, 0.0625, 0.75, -1.5), torch = "a.sinc()" },
   { "copysign", T(2, 1), T(3):holding(-1, 0.5, -0.25), torch = "a.copysign(b)" },
   { "addcmul", T(2, 2), T(2), T(2, 1), { value = 2 }, torch = "a.addcmul(b, c, value=2)" },
   { "addcdiv", T(2), T(2), T(2):within(1, 2), { value = 0.5 }, torch = "a.addcdiv(b, c, value=0.5)" },
   { "fmax", T(4):holding(NAN, 1, 0.5, -1):constant(), T(4):holding(1, NAN, 0.25, 2):constant(), torch = "a.fmax(b)" },
   { "fmin", T(2, 1), T(3), torch = "a.fmin(b)" },
   { "nan_to_num", T(4):holding(NAN, INF, -INF, 0.5), 1, 2, -3, torch = "a.nan_to_num(1, 2, -3)", skip = NOT_FINITE },
   { "isclose", T(4):holding(1, 1, INF, NAN), T(4):holding(1.125, 2, INF, NAN), { rtol = 0.125, equal_nan = true }, torch = "a.isclose(b, rtol=0.125, equal_nan=True)" },
   { "relu6", T(3):holding(-1, 2.5, 7), torch = "F.relu6(a)" },
   { "hardsigmoid", T(3):holding(-4, 0.5, 3.5), torch = "F.hardsigmoid(a)", skip = { gradient = "PyTorch rounds its slope of 1/6 to float32; the row of hardswish tests this gradient" } },
   { "hardswish", T(4):holding(-4, -1, 0.5, 3.5), torch = "F.hardswish(a)" },
   { "mish", T(3), torch = "F.mish(a)" },
   { "softsign", T(3), torch = "F.softsign(a)" },
   { "celu", T(4), 0.5, torch = "F.celu(a, 0.5)" },
   { "glu", T(4, 2), 1, torch = "F.glu(a, 0)" },
   { "softshrink", T(3):holding(-1, 0.125, 1.5), 0.25, torch = "F.softshrink(a, 0.25)" },
   { "threshold", T(4), 1, 3, torch = "F.threshold(a, 1, 3)" },
   { "dropout1d", elsewhere = "spec/ops/noise_spec.lua" },
   { "dropout2d", elsewhere = "spec/ops/noise_spec.lua" },
   { "dropout3d", elsewhere = "spec/ops/noise_spec.lua" },
   { "gumbel_softmax", elsewhere = "spec/ops/noise_spec.lua" },
}
