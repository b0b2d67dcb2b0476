local rows = require "spec.support.rows"
local T = rows.T

-- stylua: ignore
return {
   { "leaky_relu", T(3, 7), torch = "F.leaky_relu(a)" },
   { "leaky_relu", T(2, 3), -0.2, torch = "F.leaky_relu(a, -0.2)" },
   { "prelu", T(2, 3, 4), T(3), torch = "F.prelu(a, b)" },
   { "prelu", T(5), T(1), torch = "F.prelu(a, b)" },
   { "rrelu", T(3, 7), torch = "F.rrelu(a)" },
   { "rrelu", T(2, 3), 0.25, 0.25, true, torch = "F.rrelu(a, 0.25, 0.25, True)" },
   { "elu", T(3, 7), torch = "F.elu(a)" },
   { "elu", T(2, 3), { alpha = 0.3 }, torch = "F.elu(a, alpha=0.3)" },
   { "selu", T(3, 7), torch = "F.selu(a)" },
   { "gelu", T(3, 7):within(-4, 4), torch = "F.gelu(a)" },
   { "gelu", T(3, 7):within(-4, 4), { approximate = "tanh" }, torch = "F.gelu(a, approximate='tanh')" },
   { "swiglu", T(3, 19):within(-4, 4), T(3, 19), torch = "F.silu(a) * b" },
   { "swiglu", T(5), T(2, 1), torch = "F.silu(a) * b" },
   { "silu", T(3, 7):within(-4, 4), torch = "F.silu(a)" },
   { "softplus", T(3, 7), torch = "F.softplus(a)" },
   { "softplus", T(3, 7), { beta = 2, threshold = 1 }, torch = "F.softplus(a, beta=2, threshold=1)" },
   { "hardtanh", T(3, 7), torch = "F.hardtanh(a)" },
   { "hardtanh", T(3, 7):within(-2, 4), 0, 3, torch = "F.hardtanh(a, 0, 3)" },
   { "log_sigmoid", T(3, 7):within(-4, 4), torch = "F.logsigmoid(a)" },
}
