-- What encoder-decoders share: their calls and their loss.
--
-- A family defines `_encode(input, mask)` and `_decode(tokens, encoded)`, which give the last hidden states,
-- and keeps the decoder's blocks in `decoder_layers`.

local Decoder = require "grain.models.decoder"
local Model = require "grain.models.model"
local Tokens = require "grain.models.tokens"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local generation = require "grain.models.generation"
local kv_cache = require "grain.models.kv_cache"
local losses = require "grain.models.losses"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"

--- A model whose decoder also attends to the encoder's result.
---@class grain.EncoderDecoder: grain.Model
local EncoderDecoder = Model:extend("EncoderDecoder")
EncoderDecoder.is_encoder_decoder = true

--- The encoder's result, as the decoder's blocks need it.
---@class grain.Encoded
---@field layers { keys: grain.Tensor, values: grain.Tensor }[]
---@field attention table options for scaled_dot_product_attention

local TENSOR = check.tensor()
local INPUTS = { mask = TENSOR, decoder_ids = Tokens.IDS, decoder_mask = TENSOR }
local CALL = check.merge(INPUTS, { cache = kv_cache.CACHE(), last_only = check.boolean(false) })
local LOSS = check.merge(INPUTS, { labels = check.required(check.merge(Tokens.IDS)) })

--- Runs the encoder. Each of its rows serves `copies` rows of the decoder, as in beam search.
---@param self grain.EncoderDecoder
---@param input grain.Tensor
---@param mask grain.Tensor?
---@param copies integer
---@return grain.Encoded
function EncoderDecoder._encode_for_decoder(self, input, mask, copies)
   local x, tokens = self:_encode(input, mask)
   local encoded = { layers = {}, attention = { mask = tokens.attention.mask } }
   if copies ~= 1 then
      x, encoded.attention.mask =
         x:repeat_interleave(copies, 1),
         encoded.attention.mask and encoded.attention.mask:repeat_interleave(copies, 1)
   end
   for i, layer in ipairs(self.decoder_layers) do
      encoded.layers[i] = layer.cross_attn:keys_and_values(x)
   end
   return encoded
end

--- Runs the decoder, and first the encoder unless the cache has its result.
---@param self grain.EncoderDecoder
---@param input grain.Tensor
---@param given table
---@return grain.Tensor, grain.Tokens
local function run(self, input, given)
   local cache, ids = given.cache, given.decoder_ids
   if not (ids and self.decoder_layers) then
      errors.raise(
         ids and "this model has only an encoder" or "an encoder-decoder needs the option 'decoder_ids'"
      )
   elseif not (cache and cache.encoded) and ids:size(1) ~= input:size(1) then
      errors.raise(
         "the input has %s rows, but 'decoder_ids' has %s",
         tostring(input:size(1)),
         tostring(ids:size(1))
      )
   end
   local tokens =
      Tokens.new(ids, { mask = given.decoder_mask, cache = cache, causal = true, limit = self.max_length })
   local encoded = cache and cache.encoded or self:_encode_for_decoder(input, given.mask, 1)
   local x = self:_decode(tokens, encoded)
   tokens:finish()
   if cache then
      cache.encoded = encoded
   end
   return x, tokens
end

--- `mask` is 0 for the input's padding, and `decoder_mask` for that of `decoder_ids`. With a `cache`, which
--- needs `no_grad`, only the first call runs the encoder. The task "base" gives the decoder's last hidden
--- states, or without `decoder_ids`, the encoder's.
---@param input grain.Tensor
---@param options? table mask, decoder_ids, decoder_mask, cache, last_only
---@return grain.Tensor
function EncoderDecoder:forward(input, options)
   local given, is_base = check.options("forward", options, CALL), self.config.task == "base"
   check.argument("forward", "input", input, TENSOR)
   if not given.decoder_ids and is_base then
      local x, tokens = self:_encode(input, given.mask)
      return tokens.mask and tokens:hidden_states(x) or x
   end
   local x, tokens = run(self, input, given)
   x = given.last_only and tokens:pick(x, "last") or is_base and tokens:hidden_states(x) or x
   x = is_base and x or self:_vocabulary_logits(self._before_logits and self:_before_logits(x) or x)
   return (tokens:narrow(x))
end

--- The loss that transformers gives for the same `labels`, of which -100 is ignored. By default the decoder
--- reads its start token and then the labels.
---@param input grain.Tensor
---@param options table labels, mask, decoder_ids, decoder_mask
---@return grain.Tensor
function EncoderDecoder:loss(input, options)
   members.check_self("loss", self, EncoderDecoder)
   local given, config = check.options("loss", options, LOSS), self.config
   losses.check_head(self)
   local labels = given.labels:to(check.argument("loss", "input", input, TENSOR).device):to("int64")
   local shifted = ops.pad(labels, { 1, 0 }, "constant", config.decoder_start_token_id)[{ {}, { 1, -2 } }]
   given.decoder_ids = given.decoder_ids
      or shifted:masked_fill(shifted:eq(losses.IGNORED), config.pad_token_id)
   labels = Tokens.beside("labels", labels, given.decoder_ids)
   return (losses.over_vocabulary(self, run(self, input, given), labels))
end

EncoderDecoder.new_cache, EncoderDecoder.generate = Decoder.new_cache, generation.generate

return EncoderDecoder
