-- Llama (Touvron and others, 2023), and Mistral, Qwen2 and Qwen3, which differ in a few settings.

local Decoder = require "grain.models.decoder"
local blocks = require "grain.models.blocks"
local chain = require "grain.chain"
local check = require "grain.core.check"
local common = require "grain.models.settings"
local errors = require "grain.core.errors"
local rope = require "grain.models.rope"

---@class grain.Llama: grain.Decoder
local Llama = Decoder:extend("Llama")

--- The sliding window of each layer that has one. Unless `layer_types` says which, in Mistral all do, and in
--- Qwen the later ones may.
---@param c table
---@return table<integer, integer>
local function windows(c)
   if c.layer_types and #c.layer_types < c.num_hidden_layers then
      errors.raise("'layer_types' describes %d of the %d layers", #c.layer_types, c.num_hidden_layers)
   end
   local list = {}
   for i = 1, c.use_sliding_window == false and 0 or c.num_hidden_layers do
      local slides = c.layer_types and c.layer_types[i] == "sliding_attention"
         or not c.layer_types and i > (c.max_window_layers or 0)
      list[i] = slides and c.sliding_window or nil
   end
   return list
end

---@param c table
function Llama:init(c)
   local width, init, is_qwen2 = c.hidden_size, blocks.normal(c.initializer_range), c.model_type == "qwen2"
   local function norm(size)
      return chain.RMSNorm(size, { eps = c.rms_norm_eps })
   end
   c.head_dim = c.head_dim or math.max(math.floor(width / c.num_attention_heads), 1)
   c.num_key_value_heads = c.num_key_value_heads or c.num_attention_heads
   local has_bias = c.attention_bias == true
   local padding = c.pad_token_id and c.pad_token_id < c.vocab_size and c.pad_token_id or nil
   self.config, self.rope = c, rope.new(c, c.head_dim)
   self.embed = chain.Embedding(c.vocab_size, width, { init = init, padding_index = padding })
   self.layers = blocks.stack(c.num_hidden_layers, {
      width = width,
      heads = c.num_attention_heads,
      kv_heads = c.num_key_value_heads,
      head_width = c.head_dim,
      hidden = c.intermediate_size,
      activation = c.hidden_act,
      gated = true,
      init = init,
      norm = norm,
      qk_norm = c.model_type == "qwen3",
      bias = {
         q = has_bias or is_qwen2,
         k = has_bias or is_qwen2,
         v = has_bias or is_qwen2,
         o = has_bias,
         mlp = c.mlp_bias == true,
      },
      dropout = { weights = c.attention_dropout },
   }, windows(c))
   self.norm = norm(width)
   self:_add_head(width, init)
end

function Llama:_moved()
   self.rope = rope.to(self.rope, self.norm.weight.device)
end

---@param tokens grain.Tokens
---@return grain.Tensor
function Llama:_encode(tokens)
   tokens.rotate = rope.at(self.rope, tokens.positions)
   return (self.norm(blocks.run(self, self.layers, self.embed(tokens.ids), tokens)))
end

---@return integer layers, integer heads, integer width
function Llama:_cache_shape()
   return #self.layers, self.config.num_key_value_heads, self.config.head_dim
end

local SETTINGS = common.of_family({
   vocab_size = check.count(32000),
   hidden_size = check.count(4096),
   intermediate_size = check.count(11008),
   num_hidden_layers = common.layer_count(32),
   num_attention_heads = check.count(32),
   num_key_value_heads = check.count(),
   head_dim = check.count(),
   hidden_act = blocks.activation("silu"),
   rms_norm_eps = check.nonnegative(1e-6),
   attention_dropout = check.fraction(0),
   classifier_dropout = check.fraction(),
   hidden_dropout = check.fraction(),
   token_classification_bias = check.boolean(true),
   tie_word_embeddings = check.boolean(false),
   max_position_embeddings = check.count(2048),
   original_max_position_embeddings = check.count(),
   rope_theta = check.positive(10000),
   rope_scaling = check.table(),
   rope_parameters = check.table(),
})

local LAYER_TYPES = check.list('a list of "full_attention" or "sliding_attention"', function(value)
   return value == "full_attention" or value == "sliding_attention"
end, 1)()

local QWEN = {
   vocab_size = check.count(151936),
   intermediate_size = check.count(22016),
   num_key_value_heads = check.count(32),
   max_position_embeddings = check.count(32768),
   use_sliding_window = check.boolean(false),
   sliding_window = check.count(4096),
   max_window_layers = check.whole(28),
   layer_types = LAYER_TYPES,
}

---@param architecture string
---@param ... table<string, grain.Rule> its own settings
---@return grain.Family
local function family(architecture, ...)
   return {
      class = Llama,
      architecture = architecture,
      prefix = "model",
      embedding = "embed",
      tasks = {
         base = "Model",
         causal_lm = "ForCausalLM",
         classification = "ForSequenceClassification",
         token_classification = "ForTokenClassification",
      },
      settings = check.merge(SETTINGS, ...),
      fixed = { partial_rotary_factor = 1, is_causal = true },
      ignored = { "rotary_emb%.inv_freq$" },
      nullable = check.set_of({ "eos_token_id", "num_key_value_heads", "sliding_window" }),
      override = rope.override,
      names = {
         embed = "@embed_tokens",
         ["layers.#.attn"] = "@layers.#.self_attn",
         ["layers.#.attn_norm"] = "@layers.#.input_layernorm",
         ["layers.#.mlp"] = "@layers.#.mlp",
         ["layers.#.mlp_norm"] = "@layers.#.post_attention_layernorm",
         norm = "@norm",
         lm_head = "lm_head",
         classifier = "score",
      },
   }
end

Llama.families = {
   llama = family("Llama", {
      attention_bias = check.boolean(false),
      mlp_bias = check.boolean(false),
      eos_token_id = common.TOKEN_IDS(2),
   }),
   mistral = family("Mistral", {
      intermediate_size = check.count(14336),
      num_key_value_heads = check.count(8),
      eos_token_id = common.TOKEN_IDS(2),
      max_position_embeddings = check.count(131072),
      sliding_window = check.count(4096),
      layer_types = LAYER_TYPES,
   }),
   qwen2 = family("Qwen2", QWEN),
   qwen3 = family("Qwen3", QWEN, { head_dim = check.count(128), attention_bias = check.boolean(false) }),
}

return { families = Llama.families }
