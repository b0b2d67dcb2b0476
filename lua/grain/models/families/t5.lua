-- T5 (Raffel and others, 2020), and its gated variants, such as T5 1.1, FLAN-T5 and mT5.

local EncoderDecoder = require "grain.models.encoder_decoder"
local Model = require "grain.models.model"
local Tokens = require "grain.models.tokens"
local blocks = require "grain.models.blocks"
local chain = require "grain.chain"
local check = require "grain.core.check"
local common = require "grain.models.settings"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local ops = require "grain.tensor.ops"

---@class grain.T5: grain.EncoderDecoder
local T5 = EncoderDecoder:extend("T5")

--- The bucket of each distance. The nearest have one each, and the rest share buckets that widen
--- geometrically up to `farthest`.
---@param distances grain.Tensor
---@param count integer of buckets
---@param farthest integer
---@return grain.Tensor
local function buckets(distances, count, farthest)
   local exact = math.floor(count / 2)
   local share = (distances:clamp(exact):to("float32") / exact):log() / math.log(farthest / exact)
   local far = (exact + (share * (count - exact)):to("int64")):clamp(nil, count - 1)
   return (ops.where(distances:lt(exact), distances, far))
end

--- T5 has no position embedding. Instead each head adds a learned number to a score, by the key's distance.
---@param self grain.T5
---@param embedding any
---@param tokens grain.Tokens
local function add_position_bias(self, embedding, tokens)
   local count, farthest =
      self.config.relative_attention_num_buckets, self.config.relative_attention_max_distance
   local keys = ops.arange(
      tokens.cache and tokens.cache.capacity or tokens.time,
      { dtype = "int64", device = tokens.ids.device }
   )
   local behind = (tokens.step and tokens.step.attention.key_length - tokens.time + keys:narrow(
      1,
      1,
      tokens.time
   ) or keys):unsqueeze(2) - keys
   local indices
   if tokens.attention.causal then
      indices = buckets(behind:clamp(0), count, farthest)
   else -- half of the buckets are for the keys ahead
      count = math.floor(count / 2)
      indices = buckets(behind:abs(), count, farthest) + behind:lt(0):to("int64") * count
   end
   tokens.attention.bias = embedding(indices):permute(3, 1, 2):contiguous():unsqueeze(1)
end

---@param c table
function T5:init(c)
   local gated, activation = c.feed_forward_proj:match("^(gated%-)(.*)")
   activation = c.dense_act_fn
      or c.feed_forward_proj == "gated-gelu" and "gelu_new"
      or activation
      or c.feed_forward_proj
   if not blocks.ACTIVATIONS[activation] then
      errors.raise(
         "'feed_forward_proj' names an activation that grain lacks: %s",
         errors.describe(c.feed_forward_proj)
      )
   end
   local width, dropout = c.d_model, c.dropout_rate
   local settings = {
      width = width,
      heads = c.num_heads,
      head_width = c.d_kv,
      hidden = c.d_ff,
      activation = activation,
      gated = gated ~= nil,
      scale = 1,
      init = "lecun_normal",
      norm = function()
         return chain.RMSNorm(width, { eps = c.layer_norm_epsilon })
      end,
      bias = { q = false, k = false, v = false, o = false, mlp = false },
      dropout = { weights = dropout, attended = dropout, hidden = dropout, mlp = dropout },
   }
   c.decoder_start_token_id = c.decoder_start_token_id or c.pad_token_id
   self.config, self.embed, self.drop = c, chain.Embedding(c.vocab_size, width), chain.Dropout(dropout)
   self.encoder_bias = chain.Embedding(c.relative_attention_num_buckets, c.num_heads)
   self.encoder_layers, self.encoder_norm = blocks.stack(c.num_layers, settings), settings.norm()
   if not c.encoder_only then
      settings.cross, self.decoder_bias = true, chain.Embedding(c.relative_attention_num_buckets, c.num_heads)
      self.decoder_layers, self.decoder_norm =
         blocks.stack(c.num_decoder_layers or c.num_layers, settings), settings.norm()
   end
   if c.task == "seq2seq" and not c.tie_word_embeddings then
      self.lm_head = blocks.linear(width, c.vocab_size, settings.init, false)
   end
end

---@param ids grain.Tensor
---@param mask grain.Tensor?
---@return grain.Tensor, grain.Tokens
function T5:_encode(ids, mask)
   local tokens = Tokens.new(Tokens.check("forward", ids), { mask = mask })
   add_position_bias(self, self.encoder_bias, tokens)
   local x = blocks.run(self, self.encoder_layers, self.drop(self.embed(ids)), tokens)
   return self.drop(self.encoder_norm(x)), tokens
end

---@param tokens grain.Tokens
---@param encoded grain.Encoded
---@return grain.Tensor
function T5:_decode(tokens, encoded)
   add_position_bias(self, self.decoder_bias, tokens)
   local x = blocks.run(self, self.decoder_layers, self.drop(self.embed(tokens.ids)), tokens, encoded)
   return (self.drop(self.decoder_norm(x)))
end

---@param x grain.Tensor
---@return grain.Tensor
function T5:_before_logits(x)
   return self.config.scale_decoder_outputs and x * self.config.d_model ^ -0.5 or x
end

---@return integer layers, integer heads, integer width
function T5:_cache_shape()
   return #(self.decoder_layers or errors.raise("this model has only an encoder")),
      self.config.num_heads,
      self.config.d_kv
end

local names = { embed = "shared", lm_head = "lm_head" }
for stack, mlp in entries({ encoder = "layer.1.", decoder = "layer.2." }) do
   local own, block = stack .. "_layers.#.", stack .. ".block.#."
   names[stack .. "_bias"] = stack .. ".block.0.layer.0.SelfAttention.relative_attention_bias"
   names[stack .. "_norm"] = stack .. ".final_layer_norm"
   names[own .. "attn_norm"], names[own .. "cross_norm"] =
      block .. "layer.0.layer_norm", block .. "layer.1.layer_norm"
   for letter in ("qkvo"):gmatch(".") do
      names[own .. "attn." .. letter .. "_proj"] = block .. "layer.0.SelfAttention." .. letter
      names[own .. "cross_attn." .. letter .. "_proj"] = block .. "layer.1.EncDecAttention." .. letter
   end
   names[own .. "mlp_norm"] = block .. mlp .. "layer_norm"
   for part, name in entries({ up_proj = "wi", gate_proj = "wi_0", down_proj = "wo" }) do
      names[own .. "mlp." .. part] = block .. mlp .. "DenseReluDense." .. name
   end
end

--- In the gated variants, the matrix that is otherwise `wi` is `wi_1`.
---@param path string
---@return string?
function T5:published_name(path)
   local name = Model.published_name(self, path)
   return name and self.config.feed_forward_proj:find("^gated") and name:gsub("%.wi%f[.%z]", ".wi_1") or name
end

local t5 = {
   class = T5,
   architecture = "T5",
   embedding = "embed",
   tasks = { base = "Model", seq2seq = "ForConditionalGeneration" },
   settings = common.of_family({
      vocab_size = check.count(32128),
      d_model = check.count(512),
      d_kv = check.count(64),
      d_ff = check.count(2048),
      num_layers = common.layer_count(6),
      num_decoder_layers = common.layer_count(),
      num_heads = check.count(8),
      relative_attention_num_buckets = check.rule("a whole number of at least 4", function(value)
         return check.count().test(value) and value >= 4
      end)(32),
      relative_attention_max_distance = check.count(128),
      dropout_rate = check.fraction(0.1),
      layer_norm_epsilon = check.nonnegative(1e-6),
      feed_forward_proj = check.string("relu"),
      dense_act_fn = check.string(),
      scale_decoder_outputs = check.boolean(),
      pad_token_id = check.whole(0),
      eos_token_id = common.TOKEN_IDS(1),
      decoder_start_token_id = check.whole(),
      encoder_only = check.boolean(false),
   }),
   aliases = {
      head_dim = "d_kv",
      hidden_size = "d_model",
      num_attention_heads = "num_heads",
      num_hidden_layers = "num_layers",
   },
   ignored = { "^%a+%.embed_tokens%.", "EncDecAttention%.relative_attention_bias" },
   adapt = function(config, raw)
      if config.scale_decoder_outputs == nil then -- the original T5 scales, and ties its last layer
         config.scale_decoder_outputs = raw.tie_word_embeddings ~= false and config.model_type == "t5"
      end
      config.encoder_only = config.task == "base"
         and tostring((raw.architectures or {})[1]):find("EncoderModel$") ~= nil
   end,
   names = names,
}

local MT5 = {
   vocab_size = check.count(250112),
   d_ff = check.count(1024),
   num_layers = common.layer_count(8),
   num_heads = check.count(6),
   feed_forward_proj = check.string("gated-gelu"),
}

T5.families =
   { t5 = t5, mt5 = check.merge(t5, { architecture = "MT5", settings = check.merge(t5.settings, MT5) }) }

return { families = T5.families }
