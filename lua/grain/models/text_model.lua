-- What encoders and decoders of text share: their calls, and the heads and losses of their tasks.
--
-- A family defines `_encode(tokens, options)`, which gives the last hidden states, and the parts of its
-- heads.

local Model = require "grain.models.model"
local Tokens = require "grain.models.tokens"
local check = require "grain.core.check"
local kv_cache = require "grain.models.kv_cache"
local losses = require "grain.models.losses"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"

--- An encoder or a decoder, from batch × time ids to the logits of its task.
---@class grain.TextModel: grain.Model
local TextModel = Model:extend("TextModel")

local TENSOR = check.tensor()
local ENCODER = { mask = TENSOR, type_ids = TENSOR }
local DECODER = { mask = TENSOR, cache = kv_cache.CACHE(), last_only = check.boolean(false) }
local LABELS = { labels = check.required(check.tensor()) }
local ENCODER_LOSS, DECODER_LOSS = check.merge(ENCODER, LABELS), check.merge({ mask = TENSOR }, LABELS)

---@param self grain.TextModel
---@param ids grain.Tensor
---@param given table
---@param may_pack boolean
---@return grain.Tensor, grain.Tokens
local function run(self, ids, given, may_pack)
   local options = {
      mask = given.mask,
      cache = given.cache,
      causal = self.is_decoder,
      limit = self.max_length,
      may_pack = may_pack,
   }
   local tokens = Tokens.new(ids, options)
   local x = self:_encode(tokens, given, ids)
   tokens:finish()
   return x, tokens
end

--- The logits of each token, for the tasks that have them.
---@param self grain.TextModel
---@param x grain.Tensor
---@return grain.Tensor
local function token_logits(self, x)
   if self.config.task:find("_lm$") then
      return (self:_vocabulary_logits(self._before_logits and self:_before_logits(x) or x))
   end
   return ((self.qa_outputs or self.classifier)(self.head_drop(x)))
end

--- An encoder classifies its first token, and a decoder its last that is not the padding token.
---@param self grain.TextModel
---@param x grain.Tensor
---@param tokens grain.Tokens
---@param ids grain.Tensor
---@return grain.Tensor
local function sample_logits(self, x, tokens, ids)
   if not self.is_decoder then
      return (self.classifier(self.head_drop(self:_pool(tokens:pick(x, "first"):squeeze(2)))))
   end
   local real = self.config.pad_token_id and ids:ne(self.config.pad_token_id)
   real = real and tokens.mask and real:logical_and(tokens.mask) or real
   return (self.classifier(tokens:pick(x, "last", real):squeeze(2)))
end

--- `mask` is 0 for padding. An encoder takes `type_ids`, which tell the texts of a pair apart. A decoder
--- takes a `cache`, which needs `no_grad`; the ids then follow those that it has seen. `last_only` gives the
--- logits of each row's last token alone.
---@param ids grain.Tensor
---@param options? table mask, type_ids, cache, last_only
---@return grain.Tensor
function TextModel:forward(ids, options)
   local given, task =
      check.options("forward", options, self.is_decoder and DECODER or ENCODER), self.config.task
   -- An answer's logits are compared across a whole row, so those of its padding count too.
   local x, tokens = run(self, Tokens.check("forward", ids), given, task ~= "question_answering")
   if task == "classification" then
      x = sample_logits(self, x, tokens, ids)
   elseif given.last_only then
      x = tokens:pick(x, "last")
      x = task == "base" and x or token_logits(self, x)
   else
      x = task == "base" and tokens:hidden_states(x) or tokens:unpack(token_logits(self, x))
   end
   return (tokens:narrow(x))
end

--- The loss of a task with a label for each token. Where it can, it skips the tokens whose label is ignored.
---@param self grain.TextModel
---@param ids grain.Tensor
---@param given table
---@return grain.Tensor
local function token_loss(self, ids, given)
   local labels, is_readable = Tokens.beside("labels", given.labels, ids):to("int64"), Tokens.is_readable(ids)
   if self.config.task == "causal_lm" then -- each token predicts the next
      labels = ops.pad(labels, { 0, 1 }, "constant", losses.IGNORED)[{ {}, { 2, -1 } }]
   end
   local on_padding = is_readable
      and given.mask
      and Tokens.beside("mask", given.mask, ids):eq(0):logical_and(labels:ne(losses.IGNORED)):any():item()
   local x, tokens = run(self, ids, given, not on_padding)
   x, labels = x:flatten(1, 2), tokens:pack(labels):flatten()
   local counted = is_readable and labels:ne(losses.IGNORED):nonzero():flatten()
   if counted and counted:numel() > 0 then
      x, labels = x:index_select(1, counted), labels:index_select(1, counted)
   end
   return self.config.task:find("_lm$") and losses.over_vocabulary(self, x, labels)
      or losses.per_token(token_logits(self, x), labels)
end

--- The loss that transformers gives for the same `labels`. A label of -100 is ignored.
---@param ids grain.Tensor
---@param options { labels: grain.Tensor, mask?: grain.Tensor, type_ids?: grain.Tensor }
---@return grain.Tensor
function TextModel:loss(ids, options)
   members.check_self("loss", self, TextModel)
   local given, task =
      check.options("loss", options, self.is_decoder and DECODER_LOSS or ENCODER_LOSS), self.config.task
   Tokens.check("loss", ids)
   losses.check_head(self)
   if task ~= "classification" and task ~= "question_answering" then
      return (token_loss(self, ids, given))
   end
   local logits = self(ids, { mask = given.mask, type_ids = given.type_ids })
   return task == "classification" and losses.per_sample(logits, given.labels, self.config.problem_type)
      or losses.of_spans(logits, given.labels)
end

return TextModel
