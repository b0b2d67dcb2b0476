local grain = require "grain"
local rows = require "spec.support.rows"
local T, I, B = rows.T, rows.I, rows.B

local ZERO = { empty = "the mean over no labels is 0, not NaN" }
local WIDER = { empty = ZERO.empty, half = "the loss of half-precision inputs is float32" }
local FLOATS = { integer = "a prediction is floating-point", bool = "a prediction is floating-point" }

--- Probabilities.
local function P(...)
   return T(...):within(0.05, 0.95)
end

--- Weights.
local function W(...)
   return T(...):within(0.25, 2):constant()
end

--- The op, with its last tensor, a mask, turned into 1 and -1.
local function signed(name, options)
   return function(...)
      local arguments = { ... }
      arguments[#arguments] = arguments[#arguments] * 2 - 1
      arguments[#arguments + 1] = options
      return grain[name](unpack(arguments))
   end
end

--- PyTorch's gradient is right only after it has passed through log_softmax.
local function ctc(options)
   return function(x, targets, input_lengths, target_lengths)
      return grain.ctc_loss(x:log_softmax(), targets, input_lengths, target_lengths, options)
   end
end

-- stylua: ignore
return {
   { "mse_loss", T(2, 3), T(2, 3), torch = "F.mse_loss(a, b)" },
   { "mse_loss", T(2, 3), T(2, 3), { reduction = "none" }, torch = "F.mse_loss(a, b, reduction='none')" },
   { "nll_loss", T(4, 3), I(3, 4), torch = "F.nll_loss(a, b)", skip = ZERO },
   { "nll_loss", T(4, 3), I(3, 4), { ignore_index = 1, reduction = "sum" }, torch = "F.nll_loss(a, b, ignore_index=1, reduction='sum')" },
   { "cross_entropy", T(4, 11), I(11, 4), torch = "F.cross_entropy(a, b)", skip = ZERO },
   { "cross_entropy", T(5), I(5), torch = "F.cross_entropy(a, b)" },
   { "cross_entropy", T(6, 3), I(3, 6), { ignore_index = 1 }, torch = "F.cross_entropy(a, b, ignore_index=1)", skip = ZERO },
   { "cross_entropy", T(2, 3, 4), I(3, 2, 4), { axis = 2, reduction = "none" }, torch = "F.cross_entropy(a, b, reduction='none')" },
   { "cross_entropy", T(2, 3, 4), I(4, 2, 3), { axis = -1, reduction = "sum" }, torch = "F.cross_entropy(a.transpose(1, 2), b, reduction='sum')" },
   { "nll_loss", T(5, 3), I(3, 5), W(3), { ignore_index = 1 }, torch = "F.nll_loss(a, b, c, ignore_index=1)", skip = ZERO },
   { "cross_entropy", T(5, 3), I(3, 5), { weight = W(3) }, torch = "F.cross_entropy(a, b, c)", skip = ZERO },
   { "cross_entropy", T(5, 3), I(3, 5), { label_smoothing = 0.1 }, torch = "F.cross_entropy(a, b, label_smoothing=0.1)", skip = ZERO },
   { "cross_entropy", T(6, 3), I(3, 6), W(3), { label_smoothing = 0.2, ignore_index = 2 }, torch = "F.cross_entropy(a, b, c, label_smoothing=0.2, ignore_index=2)", skip = ZERO },
   { "cross_entropy", T(2, 3, 4), I(3, 2, 4), W(3), { axis = 2, label_smoothing = 1, reduction = "none" }, torch = "F.cross_entropy(a, b, c, label_smoothing=1.0, reduction='none')" },
   { "cross_entropy", T(4, 3), P(4, 3), torch = "F.cross_entropy(a, b)", skip = ZERO },
   { "cross_entropy", T(2, 3, 4), P(2, 3, 4), W(3), { axis = 2, label_smoothing = 0.1 }, torch = "F.cross_entropy(a, b, c, label_smoothing=0.1)", skip = ZERO },
   { "multi_margin_loss", T(4, 5), I(5, 4), torch = "F.multi_margin_loss(a, b)", skip = ZERO },
   { "multi_margin_loss", T(4, 5), I(5, 4), 2, 0.3, W(5), { reduction = "none" }, torch = "F.multi_margin_loss(a, b, 2, 0.3, c, reduction='none')" },
   { "l1_loss", T(2, 3), T(2, 3), { reduction = "sum" }, torch = "F.l1_loss(a, b, reduction='sum')", skip = FLOATS },
   { "huber_loss", T(3, 4), T(3, 4), torch = "F.huber_loss(a, b)" },
   { "huber_loss", T(3, 4), T(3, 4), { delta = 0.7, reduction = "none" }, torch = "F.huber_loss(a, b, delta=0.7, reduction='none')" },
   { "smooth_l1_loss", T(3, 4), T(3, 4), { beta = 0.7 }, torch = "F.smooth_l1_loss(a, b, beta=0.7)" },
   { "smooth_l1_loss", T(3, 4), T(3, 4), { beta = 0 }, torch = "F.smooth_l1_loss(a, b, beta=0.0)", skip = FLOATS },
   { "linear_cross_entropy", T(4, 3), T(3, 11), I(11, 4), torch = "F.cross_entropy(a @ b, c)", skip = WIDER },
   { "linear_cross_entropy", T(2, 3, 4), T(4, 3), I(3, 2, 3), T(3), { ignore_index = 1, reduction = "sum" }, torch = "F.cross_entropy((a @ b + d).transpose(1, 2), c, ignore_index=1, reduction='sum')", skip = WIDER },
   { "linear_cross_entropy", T(2, 3, 4), T(4, 5), I(5, 2, 3), T(5), { reduction = "none" }, torch = "F.cross_entropy((a @ b + d).transpose(1, 2), c, reduction='none')", skip = WIDER },
   { "linear_cross_entropy", T(6, 4), T(4, 3):constant(), I(3, 6), { ignore_index = 2, reduction = "none" }, torch = "F.cross_entropy(a @ b, c, ignore_index=2, reduction='none')", skip = WIDER },
   { "binary_cross_entropy", P(3, 7), P(3, 7), torch = "F.binary_cross_entropy(a, b)" },
   { "binary_cross_entropy", P(2, 3), B(2, 3), W(3), { reduction = "none" }, torch = "F.binary_cross_entropy(a, b.to(a.dtype), c, reduction='none')" },
   { "binary_cross_entropy_with_logits", T(3, 7), P(3, 7), torch = "F.binary_cross_entropy_with_logits(a, b)" },
   { "binary_cross_entropy_with_logits", T(2, 3), P(2, 3), W(2, 1), { pos_weight = W(3), reduction = "sum" }, torch = "F.binary_cross_entropy_with_logits(a, b, c, pos_weight=d, reduction='sum')" },
   { "kl_div", T(2, 3), P(2, 3), torch = "F.kl_div(a, b)" },
   { "kl_div", T(2, 3), T(2, 3), { log_target = true, reduction = "batchmean" }, torch = "F.kl_div(a, b, log_target=True, reduction='batchmean')" },
   { "hinge_embedding_loss", T(3, 4), B(3, 4), call = signed("hinge_embedding_loss"), torch = "F.hinge_embedding_loss(a, b * 2 - 1)", skip = FLOATS },
   { "hinge_embedding_loss", T(7), B(7), call = signed("hinge_embedding_loss", { margin = 0.3, reduction = "none" }), torch = "F.hinge_embedding_loss(a, b * 2 - 1, 0.3, reduction='none')", skip = FLOATS },
   { "margin_ranking_loss", T(7), T(7), B(7), call = signed("margin_ranking_loss", { margin = 0.3 }), torch = "F.margin_ranking_loss(a, b, c * 2 - 1, 0.3)", skip = FLOATS },
   { "cosine_similarity", T(2, 3), T(2, 3), torch = "F.cosine_similarity(a, b)" },
   { "cosine_similarity", T(2, 1, 4), T(3, 4), -1, torch = "F.cosine_similarity(a, b, -1)" },
   { "cosine_similarity", T(2, 3), T(2, 1), { eps = 2 }, torch = "F.cosine_similarity(a, b, eps=2.0)", skip = { gradient = "below eps, PyTorch differentiates a length that it does not use" } },
   { "cosine_embedding_loss", T(6, 4), T(6, 4), B(6), call = signed("cosine_embedding_loss", { margin = -0.2, reduction = "none" }), torch = "F.cosine_embedding_loss(a, b, c * 2 - 1, -0.2, reduction='none')", skip = FLOATS },
   { "cosine_embedding_loss", T(4), T(4), B(), call = signed("cosine_embedding_loss"), torch = "F.cosine_embedding_loss(a, b, c * 2 - 1)", skip = FLOATS },
   { "ctc_loss", T(6, 3, 4), I(4, 3, 3):holding(1, 1, 2, 3, 2, 0, 0, 0, 0), I(7, 3):holding(6, 4, 5), I(4, 3):holding(3, 2, 0), call = ctc(), torch = "F.ctc_loss(a.log_softmax(-1), b, c, d)" },
   { "ctc_loss", T(5, 2, 3), I(2, 4):holding(0, 1, 1, 1), I(6, 2):holding(5, 4), I(4, 2):holding(1, 3), call = ctc({ blank = 2, zero_infinity = true, reduction = "none" }), torch = "F.ctc_loss(a.log_softmax(-1), b, c, d, 2, 'none', True)" },
   { "ctc_loss", T(5, 3), I(3, 2):holding(2, 1), I(6):holding(4), I(3):holding(2), call = ctc({ reduction = "sum" }), torch = "F.ctc_loss(a.log_softmax(-1), b, c, d, reduction='sum')" },
}
