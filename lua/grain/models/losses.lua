-- The loss of each task, as transformers computes it.

local Linear = require("grain.chain.linear").Linear
local adapter_of = require("grain.chain.lora_adapter").adapter_of
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local quantized = require "grain.chain.quantized_weight"
local tables = require "grain.tensor.tables"

local losses = {}

--- A label that counts for nothing.
losses.IGNORED = -100

---@param model grain.Chain
function losses.check_head(model)
   if not model.config or model.config.task == "base" then
      errors.raise('loss: a model with the task "base" has no head; load it with another task')
   end
end

--- A loss needs float32's digits.
---@param logits grain.Tensor
---@return grain.Tensor
local function widened(logits)
   return logits.dtype:find("16") and logits:to("float32") or logits
end

--- The mean cross entropy over the labels that count. Classes are the last axis.
---@param logits grain.Tensor
---@param labels grain.Tensor
---@return grain.Tensor
function losses.per_token(logits, labels)
   return (ops.cross_entropy(widened(logits):flatten(1, -2), labels:flatten()))
end

--- The weight and the bias of a model's last layer, unless it does more than multiply by a plain matrix.
---@param model grain.Model
---@return grain.Tensor?, grain.Tensor?
local function plain_head(model)
   local head = model.lm_head
   local layer = head or model[model:_family().embedding]
   local weight = members.is_chain(layer) and not quantized.of(layer) and layer.weight
   if not (weight and weight.dtype:find("float")) then
      return nil
   elseif not head then
      return weight:t(), model.lm_bias
   end
   local is_plain = head.forward == Linear.forward and not adapter_of(head) and not members.state(head).hooks
   return is_plain and weight or nil, head.bias
end

--- `per_token` of the vocabulary's logits for the last hidden states. Where it can, it does not keep them.
---@param model grain.Model
---@param x grain.Tensor
---@param labels grain.Tensor
---@return grain.Tensor
function losses.over_vocabulary(model, x, labels)
   local weight, bias = plain_head(model)
   x = model._before_logits and model:_before_logits(x) or x
   if not weight then
      return (losses.per_token(model:_vocabulary_logits(x), labels))
   end
   return (ops.linear_cross_entropy(x, weight, labels, bias))
end

--- Without a `problem_type`, one output means regression, a class for each sample means classification, and
--- anything else means a yes or no for each class.
---@param logits grain.Tensor batch × classes
---@param labels grain.Tensor
---@param problem_type string?
---@return grain.Tensor
function losses.per_sample(logits, labels, problem_type)
   logits, labels = widened(logits), labels:to(logits.device)
   local is_one_each = labels.ndim == 1 or labels:size(-1) == 1
   local problem = problem_type
      or logits:size(2) == 1 and "regression"
      or is_one_each and "single_label_classification"
   if problem == "single_label_classification" then
      return (losses.per_token(logits, labels))
   end
   local targets = (labels.ndim == 1 and labels:unsqueeze(2) or labels):to(logits.dtype)
   if targets.ndim ~= 2 or targets:size(1) ~= logits:size(1) or targets:size(2) ~= logits:size(2) then
      errors.raise(
         "'labels' has shape %s, but the logits have shape %s",
         tables.shape_text(labels.shape),
         tables.shape_text(logits.shape)
      )
   end
   return (
      (problem == "regression" and ops.mse_loss or ops.binary_cross_entropy_with_logits)(logits, targets)
   )
end

local IMAGE_LOSS = { labels = check.required(check.tensor()) }

--- The loss that transformers gives for the same `labels`.
---@param model grain.Model
---@param pixels grain.Tensor
---@param options { labels: grain.Tensor }
---@return grain.Tensor
function losses.of_images(model, pixels, options)
   local config = check.argument("loss", "self", model, members.CHAIN).config
   losses.check_head(model)
   local labels = check.options("loss", options, IMAGE_LOSS).labels
   return (losses.per_sample(model(pixels), labels, config.problem_type))
end

--- The mean of the losses of the answer's first and last places. A place beyond the text is ignored.
---@param logits grain.Tensor batch × time × 2
---@param labels grain.Tensor batch × 2
---@return grain.Tensor
function losses.of_spans(logits, labels)
   if labels.ndim ~= 2 or labels:size(2) ~= 2 then
      errors.raise(
         "'labels' must be batch x 2, the first and last place of each answer, not %s",
         tables.shape_text(labels.shape)
      )
   end
   local places = labels:to(logits.device):clamp(0)
   places = places:masked_fill(places:ge(logits:size(2)), losses.IGNORED)
   local function loss_at(i)
      return losses.per_token(logits:select(3, i), places:select(2, i))
   end
   return (loss_at(1) + loss_at(2)) / 2
end

return losses
