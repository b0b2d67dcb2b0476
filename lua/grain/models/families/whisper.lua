-- Whisper (Radford and others, 2022): an encoder of log-mel features, and a decoder of their transcript.

local EncoderDecoder = require "grain.models.encoder_decoder"
local Model = require "grain.models.model"
local blocks = require "grain.models.blocks"
local chain = require "grain.chain"
local check = require "grain.core.check"
local common = require "grain.models.settings"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local tables = require "grain.tensor.tables"
local transcription = require "grain.models.transcription"

---@class grain.Whisper: grain.EncoderDecoder
local Whisper = EncoderDecoder:extend("Whisper")

---@param c table
function Whisper:init(c)
   local width, init = c.d_model, blocks.normal(c.init_std)
   local function norm()
      return chain.LayerNorm(width)
   end
   local function stack(name)
      return blocks.stack(c[name .. "_layers"], {
         width = width,
         heads = c[name .. "_attention_heads"],
         hidden = c[name .. "_ffn_dim"],
         activation = c.activation_function,
         init = init,
         norm = norm,
         cross = name == "decoder",
         bias = { k = false },
         dropout = {
            weights = c.attention_dropout,
            attended = c.dropout,
            hidden = c.activation_dropout,
            mlp = c.dropout,
         },
      })
   end
   self.config, self.max_length, self.drop = c, c.max_target_positions, chain.Dropout(c.dropout)
   self.conv1 = chain.Conv1d(c.num_mel_bins, width, 3, { padding = 1, init = init })
   self.conv2 = chain.Conv1d(width, width, 3, { padding = 1, stride = 2, init = init })
   self.encoder_positions = chain.Embedding(c.max_source_positions, width, { init = init }):freeze()
   self.encoder_layers, self.encoder_norm = stack("encoder"), norm()
   self.embed = chain.Embedding(c.vocab_size, width, { init = init, padding_index = c.pad_token_id })
   self.decoder_positions = chain.Embedding(c.max_target_positions, width, { init = init })
   self.decoder_layers, self.decoder_norm = stack("decoder"), norm()
   if c.task == "seq2seq" and not c.tie_word_embeddings then
      self.lm_head = blocks.linear(width, c.vocab_size, init, false)
   end
end

--- Settings that change only training, and that grain does not follow.
local AUGMENTATIONS = { apply_spec_augment = false, encoder_layerdrop = 0, decoder_layerdrop = 0 }

---@param features grain.Tensor batch × mels × frames
---@return grain.Tensor, table
function Whisper:_encode(features)
   local c, tokens = self.config, { attention = {} }
   for name, off in entries(self.training and AUGMENTATIONS or {}) do
      if c[name] ~= off then
         errors.raise("grain cannot train with %s; set model.config.%s to %s", name, name, tostring(off))
      end
   end
   if features.ndim ~= 3 or features:size(3) ~= 2 * c.max_source_positions then
      errors.raise(
         "the encoder takes batch x %d x %d, not %s; see models.preprocessor",
         c.num_mel_bins,
         2 * c.max_source_positions,
         tables.shape_text(features.shape)
      )
   end
   local x = self.conv2(self.conv1(Model._as_input(features, self.conv1.weight)):gelu()):gelu()
   x = self.drop(x:transpose(2, 3) + self.encoder_positions.weight)
   return self.encoder_norm(blocks.run(self, self.encoder_layers, x, tokens)), tokens
end

---@param tokens grain.Tokens
---@param encoded grain.Encoded
---@return grain.Tensor
function Whisper:_decode(tokens, encoded)
   local x = self.drop(self.embed(tokens.ids) + self.decoder_positions(tokens.positions))
   return (self.decoder_norm(blocks.run(self, self.decoder_layers, x, tokens, encoded)))
end

---@return integer layers, integer heads, integer width
function Whisper:_cache_shape()
   local c = self.config
   return c.decoder_layers, c.decoder_attention_heads, c.d_model / c.decoder_attention_heads
end

Whisper.generate, Whisper.transcribe = transcription.generate, transcription.transcribe

local names = {
   conv1 = "@encoder.conv1",
   conv2 = "@encoder.conv2",
   embed = "@decoder.embed_tokens",
   lm_head = "proj_out",
}
for _, stack in ipairs({ "encoder", "decoder" }) do
   names[stack .. "_positions"], names[stack .. "_norm"] =
      "@" .. stack .. ".embed_positions", "@" .. stack .. ".layer_norm"
   for own, published in entries({
      attn = "self_attn",
      ["attn.o_proj"] = "self_attn.out_proj",
      attn_norm = "self_attn_layer_norm",
      cross_attn = "encoder_attn",
      ["cross_attn.o_proj"] = "encoder_attn.out_proj",
      cross_norm = "encoder_attn_layer_norm",
      ["mlp.up_proj"] = "fc1",
      ["mlp.down_proj"] = "fc2",
      mlp_norm = "final_layer_norm",
   }) do
      names[stack .. "_layers.#." .. own] = "@" .. stack .. ".layers.#." .. published
   end
end

Whisper.families = {
   whisper = {
      class = Whisper,
      architecture = "Whisper",
      prefix = "model",
      embedding = "embed",
      aliases = {
         hidden_size = "d_model",
         num_attention_heads = "encoder_attention_heads",
         num_hidden_layers = "encoder_layers",
      },
      tasks = { base = "Model", seq2seq = "ForConditionalGeneration" },
      settings = common.of_family({
         vocab_size = check.count(51865),
         num_mel_bins = check.count(80),
         d_model = check.count(384),
         encoder_layers = common.layer_count(4),
         decoder_layers = common.layer_count(4),
         encoder_attention_heads = check.count(6),
         decoder_attention_heads = check.count(6),
         encoder_ffn_dim = check.count(1536),
         decoder_ffn_dim = check.count(1536),
         activation_function = blocks.activation("gelu"),
         dropout = check.fraction(0),
         attention_dropout = check.fraction(0),
         activation_dropout = check.fraction(0),
         encoder_layerdrop = check.fraction(0),
         decoder_layerdrop = check.fraction(0),
         apply_spec_augment = check.boolean(false),
         init_std = check.nonnegative(0.02),
         max_source_positions = check.count(1500),
         max_target_positions = check.count(448),
         decoder_start_token_id = check.whole(50257),
         pad_token_id = check.whole(50256),
         eos_token_id = common.TOKEN_IDS(50256),
      }),
      names = names,
   },
}

return { families = Whisper.families }
