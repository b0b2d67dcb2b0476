-- The base class of decoder-only families, and the cache that they share with encoder-decoders.

local TextModel = require "grain.models.text_model"
local blocks = require "grain.models.blocks"
local chain = require "grain.chain"
local check = require "grain.core.check"
local generation = require "grain.models.generation"
local kv_cache = require "grain.models.kv_cache"
local quantized = require "grain.chain.quantized_weight"
local members = require "grain.chain.members"

--- A model in which each token sees only those before it.
---@class grain.Decoder: grain.TextModel
local Decoder = TextModel:extend("Decoder")
Decoder.is_decoder = true

local USUAL_CAPACITY = 4096

--- Adds the head of the model's task.
---@param self grain.Model
---@param width integer
---@param init grain.Initializer
function Decoder._add_head(self, width, init)
   local config = self.config
   if config.task == "causal_lm" and not config.tie_word_embeddings then
      self.lm_head = blocks.linear(width, config.vocab_size, init, false)
   elseif config.task == "classification" then
      self.classifier = blocks.linear(width, config.num_labels, init, false)
   elseif config.task == "token_classification" then
      self.head_drop = chain.Dropout(config.classifier_dropout or config.hidden_dropout or 0.1)
      self.classifier = blocks.linear(width, config.num_labels, init, config.token_classification_bias)
   end
end

local HAS_DECODER = check.rule("a model with a decoder", function(value)
   return members.is_chain(value) and value._cache_shape
end)()

--- Room for the keys and values of `batch` sequences of up to `capacity` tokens.
---@param batch integer
---@param capacity? integer by default all the model's positions, or 4096 if it has no limit
---@return grain.KVCache
function Decoder:new_cache(batch, capacity)
   local layers, heads, width = check.argument("new_cache", "self", self, HAS_DECODER):_cache_shape()
   local weight = quantized.describe(self[self:_family().embedding])
   return kv_cache.KVCache({
      layers = layers,
      heads = heads,
      width = width,
      batch = check.argument("new_cache", "batch", batch, check.count()),
      capacity = check.argument(
         "new_cache",
         "capacity",
         capacity,
         check.count(self.max_length or USUAL_CAPACITY)
      ),
      dtype = weight.dtype,
      device = weight.device,
   })
end

Decoder.generate = generation.generate

return Decoder
