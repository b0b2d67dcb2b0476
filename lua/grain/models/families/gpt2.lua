-- GPT-2 (Radford and others, 2019), with the names that its checkpoints give its parts and settings.

local Chain = require("grain.chain.base").Chain
local Decoder = require "grain.models.decoder"
local blocks = require "grain.models.blocks"
local chain = require "grain.chain"
local check = require "grain.core.check"
local common = require "grain.models.settings"
local errors = require "grain.core.errors"
local initializer = require "grain.chain.initializer"
local ops = require "grain.tensor.ops"

--- One matrix gives the queries, the keys and the values.
---@class grain.GPT2Attention: grain.Chain
local Attention = Chain:extend("GPT2Attention")

function Attention:init(config, index)
   self.heads, self.dropout, self.index = config.n_head, config.attn_pdrop, index
   if not config.scale_attn_weights or config.scale_attn_by_inverse_layer_idx then
      local scale = config.scale_attn_weights and (config.n_embd / config.n_head) ^ -0.5 or 1
      self.scale = config.scale_attn_by_inverse_layer_idx and scale / index or scale
   end
   self.c_attn = blocks.linear(config.n_embd, 3 * config.n_embd, config.init)
   self.c_proj = blocks.linear(config.n_embd, config.n_embd, config.init)
end

function Attention:forward(x, tokens)
   local q, k, v = ops.split_heads(self.c_attn(x), 3 * self.heads):chunk(3, 2)
   return self.c_proj(blocks.attend(self, q, k, v, tokens))
end

---@class grain.GPT2MLP: grain.Chain
local MLP = Chain:extend("GPT2MLP")

function MLP:init(config)
   local hidden = config.n_inner or (4 * config.n_embd)
   self.activate = blocks.ACTIVATIONS[config.activation_function]
   self.c_fc = blocks.linear(config.n_embd, hidden, config.init)
   self.c_proj = blocks.linear(hidden, config.n_embd, config.init)
end

function MLP:forward(x)
   return self.c_proj(self.activate(self.c_fc(x)))
end

---@class grain.GPT2Block: grain.Chain
local Block = Chain:extend("GPT2Block")

function Block:init(config, index)
   self.ln_1 = chain.LayerNorm(config.n_embd, { eps = config.layer_norm_epsilon })
   self.attn = Attention(config, index)
   self.ln_2 = chain.LayerNorm(config.n_embd, { eps = config.layer_norm_epsilon })
   self.mlp = MLP(config)
   self.drop = chain.Dropout(config.resid_pdrop)
end

function Block:forward(x, tokens)
   x = x + self.drop(self.attn(self.ln_1(x), tokens))
   return x + self.drop(self.mlp(self.ln_2(x)))
end

local SETTINGS = common.of_family({
   model_type = check.one_of({ "gpt2" }, "gpt2"),
   task = check.one_of({ "causal_lm", "base", "classification", "token_classification" }, "causal_lm"),
   vocab_size = check.count(50257),
   n_positions = check.count(1024),
   n_embd = check.count(768),
   n_inner = check.count(),
   n_layer = check.layers(12),
   n_head = check.count(12),
   activation_function = blocks.activation("gelu_new"),
   scale_attn_weights = check.boolean(true),
   scale_attn_by_inverse_layer_idx = check.boolean(false),
   embd_pdrop = check.fraction(0.1),
   attn_pdrop = check.fraction(0.1),
   resid_pdrop = check.fraction(0.1),
   classifier_dropout = check.fraction(),
   hidden_dropout = check.fraction(),
   layer_norm_epsilon = check.positive(1e-5),
})
local OPTIONS = check.merge(SETTINGS, { init = initializer.rule() })

--- A language model, from batch × time ids to batch × time × vocabulary scores for each next token.
---@class grain.GPT2: grain.Decoder
local GPT2 = Decoder:extend("GPT2")

--- The defaults are those of the smallest published model.
---@param config? table vocab_size, n_positions, n_embd, n_inner, n_layer, n_head, embd_pdrop, attn_pdrop,
--- resid_pdrop, layer_norm_epsilon, eos_token_id, init
function GPT2:init(config)
   config = check.options("GPT2", config, OPTIONS)
   if config.n_embd % config.n_head ~= 0 then
      errors.raise("GPT2: a width of %d does not divide into %d heads", config.n_embd, config.n_head)
   end
   config.init = config.init or blocks.normal(config.initializer_range)
   self.config, self.max_length = config, config.n_positions
   self.wte = chain.Embedding(config.vocab_size, config.n_embd, { init = config.init })
   self.wpe = chain.Embedding(config.n_positions, config.n_embd, { init = config.init })
   self.drop = chain.Dropout(config.embd_pdrop)
   self.h = {}
   for i = 1, config.n_layer do
      self.h[i] = Block(config, i)
   end
   self.ln_f = chain.LayerNorm(config.n_embd, { eps = config.layer_norm_epsilon })
   self:_add_head(config.n_embd, config.init)
end

---@param tokens grain.Tokens
---@return grain.Tensor
function GPT2:_encode(tokens)
   local x = self.drop(self.wte(tokens.ids) + self.wpe(tokens.positions))
   return (self.ln_f(blocks.run(self, self.h, x, tokens)))
end

---@return integer layers, integer heads, integer width
function GPT2:_cache_shape()
   return #self.h, self.config.n_head, self.config.n_embd / self.config.n_head
end

GPT2.families = {
   gpt2 = {
      class = GPT2,
      architecture = "GPT2",
      prefix = "transformer",
      embedding = "wte",
      untransposed = "^h%.",
      tasks = {
         base = "Model",
         causal_lm = "LMHeadModel",
         classification = "ForSequenceClassification",
         token_classification = "ForTokenClassification",
      },
      settings = check.merge(
         SETTINGS,
         { n_layer = common.layer_count(12), eos_token_id = common.TOKEN_IDS(50256) }
      ),
      nullable = { eos_token_id = true },
      aliases = {
         hidden_size = "n_embd",
         max_position_embeddings = "n_positions",
         num_attention_heads = "n_head",
         num_hidden_layers = "n_layer",
      },
      fixed = { is_causal = true },
      ignored = { "%.attn%.bias$", "%.attn%.masked_bias$" },
      names = {
         wte = "@wte",
         wpe = "@wpe",
         h = "@h",
         ln_f = "@ln_f",
         lm_head = "lm_head",
         classifier = "classifier",
         ["classification:classifier"] = "score",
      },
   },
}

return { GPT2 = GPT2, families = GPT2.families }
