-- The losses as chains, which take the same tensors as their ops: `loss(prediction, target)`.

local check = require "grain.core.check"
local op_layer = require "grain.chain.op_layer"
local ops = require "grain.tensor.ops"

local chains = {}

local TENSOR = check.tensor()

---@param name string
---@param op function
---@param inputs integer
---@param ... table<string, grain.Rule> the options besides `reduction`
local function define(name, op, inputs, ...)
   local options, buffers = check.merge({ reduction = check.one_of({ "mean", "sum", "none" }) }, ...), {}
   for _, option in ipairs(check.names(options)) do
      buffers[#buffers + 1] = options[option] == TENSOR and option or nil
   end
   chains[name] = op_layer(name, { op = op, inputs = inputs, options = options, buffers = buffers })
end

local WEIGHT, MARGIN = { weight = TENSOR }, { margin = check.number() }
local CLASSES, IGNORE = { weight = TENSOR, axis = check.integer() }, { ignore_index = check.integer() }

define("MSE", ops.mse_loss, 2)
define("L1", ops.l1_loss, 2)
define("Huber", ops.huber_loss, 2, { delta = check.positive() })
define("SmoothL1", ops.smooth_l1_loss, 2, { beta = check.nonnegative() })
define("NLL", ops.nll_loss, 2, CLASSES, IGNORE)
define("CrossEntropy", ops.cross_entropy, 2, CLASSES, IGNORE, { label_smoothing = check.fraction() })
define("MultiMargin", ops.multi_margin_loss, 2, CLASSES, MARGIN, { p = check.count() })
define("BCE", ops.binary_cross_entropy, 2, WEIGHT)
define("BCEWithLogits", ops.binary_cross_entropy_with_logits, 2, WEIGHT, { pos_weight = TENSOR })
define("KLDiv", ops.kl_div, 2, {
   reduction = check.one_of({ "mean", "sum", "none", "batchmean" }),
   log_target = check.boolean(),
})
define("HingeEmbedding", ops.hinge_embedding_loss, 2, MARGIN)
define("MarginRanking", ops.margin_ranking_loss, 3, MARGIN)
define("CosineEmbedding", ops.cosine_embedding_loss, 3, MARGIN)
define("CTC", ops.ctc_loss, 4, { blank = check.whole(), zero_infinity = check.boolean() })

return chains
