-- BERT (Devlin and others, 2018), and its variants RoBERTa, XLM-RoBERTa and DistilBERT.

local TextModel = require "grain.models.text_model"
local Tokens = require "grain.models.tokens"
local blocks = require "grain.models.blocks"
local chain = require "grain.chain"
local check = require "grain.core.check"
local common = require "grain.models.settings"
local initializer = require "grain.chain.initializer"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"

---@class grain.BERT: grain.TextModel
local BERT = TextModel:extend("BERT")

--- DistilBERT's settings under BERT's names.
---@param c table
---@return table
local function from_distilbert(c)
   return check.merge(c, {
      hidden_size = c.dim,
      intermediate_size = c.hidden_dim,
      num_hidden_layers = c.n_layers,
      num_attention_heads = c.n_heads,
      hidden_act = c.activation,
      hidden_dropout_prob = c.dropout,
      attention_probs_dropout_prob = c.attention_dropout,
      layer_norm_eps = 1e-12,
      classifier_dropout = c.task == "classification" and c.seq_classif_dropout or nil,
   })
end

---@param config table
function BERT:init(config)
   self.variant = config.model_type:match("[^-]*$")
   local c = self.variant == "distilbert" and from_distilbert(config) or config
   local width, init, dropout = c.hidden_size, blocks.normal(c.initializer_range), c.hidden_dropout_prob
   local function norm()
      return chain.LayerNorm(width, { eps = c.layer_norm_eps })
   end
   -- RoBERTa's positions start after the id of its padding token.
   local padding_position = self.variant == "roberta" and c.pad_token_id or nil
   self.config, self.max_length = c, c.max_position_embeddings - (padding_position or -1) - 1
   self.embed = chain.Embedding(c.vocab_size, width, { init = init, padding_index = c.pad_token_id })
   self.position_embed =
      chain.Embedding(c.max_position_embeddings, width, { init = init, padding_index = padding_position })
   self.position_embed.weight.requires_grad = not c.sinusoidal_pos_embds
   self.type_embed = c.type_vocab_size and chain.Embedding(c.type_vocab_size, width, { init = init })
   self.embed_norm, self.embed_drop = norm(), chain.Dropout(dropout)
   self.layers = blocks.stack(c.num_hidden_layers, {
      width = width,
      heads = c.num_attention_heads,
      hidden = c.intermediate_size,
      activation = c.hidden_act,
      init = init,
      norm = norm,
      post_norm = true,
      dropout = {
         weights = c.attention_probs_dropout_prob,
         attended = self.variant ~= "distilbert" and dropout or 0,
         mlp = dropout,
      },
   })

   if c.task == "classification" and self.variant ~= "bert" then
      self.pre_classifier = blocks.linear(width, width, init)
   elseif c.task == "classification" or (c.task == "base" and c.add_pooling_layer) then
      self.pooler = blocks.linear(width, width, init)
   end
   if c.task == "masked_lm" then
      self.lm_dense, self.lm_norm = blocks.linear(width, width, init), norm()
      self.lm_head = not c.tie_word_embeddings and blocks.linear(width, c.vocab_size, init) or nil
      self.lm_bias = c.tie_word_embeddings and members.parameter(initializer.full(c.vocab_size, 0)) or nil
   elseif c.task == "question_answering" then
      self.head_drop, self.qa_outputs = chain.Dropout(c.qa_dropout or 0), blocks.linear(width, 2, init)
   elseif c.task ~= "base" then
      self.head_drop, self.classifier =
         chain.Dropout(c.classifier_dropout or dropout), blocks.linear(width, c.num_labels, init)
   end
end

---@param tokens grain.Tokens
---@param given table
---@param ids grain.Tensor as they were before any packing
---@return grain.Tensor
function BERT:_encode(tokens, given, ids)
   local x, positions = self.embed(tokens.ids), tokens.positions
   if self.variant == "roberta" then
      local real = ids:ne(self.config.pad_token_id):to("int64")
      positions = tokens:pack(real:cumsum(2) * real + self.config.pad_token_id)
   end
   if self.type_embed then
      local types = given.type_ids and tokens:pack(Tokens.beside("type_ids", given.type_ids, ids))
      x = x + self.type_embed(types or ops.zeros({ 1 }, { dtype = "int64", device = ids.device }))
   end
   x = self.embed_drop(self.embed_norm(x + self.position_embed(positions)))
   return (blocks.run(self, self.layers, x, tokens))
end

--- From the first token's hidden state, what the classifier sees.
---@param x grain.Tensor
---@return grain.Tensor
function BERT:_pool(x)
   if self.variant == "distilbert" then
      return (self.pre_classifier(x):relu())
   end
   return (self.pooler and self.pooler(x) or self.pre_classifier(self.head_drop(x))):tanh()
end

---@param x grain.Tensor
---@return grain.Tensor
function BERT:_before_logits(x)
   local activate = blocks.ACTIVATIONS[self.variant == "roberta" and "gelu" or self.config.hidden_act]
   return (self.lm_norm(activate(self.lm_dense(x))))
end

local bert = {
   class = BERT,
   architecture = "Bert",
   prefix = "bert",
   embedding = "embed",
   tasks = {
      base = "Model",
      masked_lm = "ForMaskedLM",
      classification = "ForSequenceClassification",
      token_classification = "ForTokenClassification",
      question_answering = "ForQuestionAnswering",
   },
   settings = common.of_family({
      vocab_size = check.count(30522),
      hidden_size = check.count(768),
      num_hidden_layers = common.layer_count(12),
      num_attention_heads = check.count(12),
      intermediate_size = check.count(3072),
      hidden_act = blocks.activation("gelu"),
      hidden_dropout_prob = check.fraction(0.1),
      attention_probs_dropout_prob = check.fraction(0.1),
      classifier_dropout = check.fraction(),
      max_position_embeddings = check.count(512),
      type_vocab_size = check.count(2),
      layer_norm_eps = check.nonnegative(1e-12),
      pad_token_id = check.whole(0),
      add_pooling_layer = check.boolean(false),
   }),
   fixed = { is_causal = false, is_decoder = false, position_embedding_type = "absolute" },
   ignored = { "position_ids$", "token_type_ids$", "^pooler%." },
   adapt = function(config, _, stored)
      config.add_pooling_layer = stored["pooler.dense.weight"] ~= nil
   end,
   names = {
      embed = "@embeddings.word_embeddings",
      position_embed = "@embeddings.position_embeddings",
      type_embed = "@embeddings.token_type_embeddings",
      embed_norm = "@embeddings.LayerNorm",
      ["layers.#.attn.q_proj"] = "@encoder.layer.#.attention.self.query",
      ["layers.#.attn.k_proj"] = "@encoder.layer.#.attention.self.key",
      ["layers.#.attn.v_proj"] = "@encoder.layer.#.attention.self.value",
      ["layers.#.attn.o_proj"] = "@encoder.layer.#.attention.output.dense",
      ["layers.#.attn_norm"] = "@encoder.layer.#.attention.output.LayerNorm",
      ["layers.#.mlp.up_proj"] = "@encoder.layer.#.intermediate.dense",
      ["layers.#.mlp.down_proj"] = "@encoder.layer.#.output.dense",
      ["layers.#.mlp_norm"] = "@encoder.layer.#.output.LayerNorm",
      pooler = "@pooler.dense",
      classifier = "classifier",
      qa_outputs = "qa_outputs",
      lm_dense = "cls.predictions.transform.dense",
      lm_norm = "cls.predictions.transform.LayerNorm",
      lm_head = "cls.predictions.decoder",
      lm_bias = "cls.predictions.bias",
   },
}

local roberta = check.merge(bert, {
   architecture = "Roberta",
   prefix = "roberta",
   settings = check.merge(bert.settings, { vocab_size = check.count(50265), pad_token_id = check.whole(1) }),
   names = check.merge(bert.names, {
      pre_classifier = "classifier.dense",
      ["classification:classifier"] = "classifier.out_proj",
      lm_dense = "lm_head.dense",
      lm_norm = "lm_head.layer_norm",
      lm_head = "lm_head.decoder",
      lm_bias = "lm_head.bias",
   }),
})

local distilbert = check.merge(bert, {
   architecture = "DistilBert",
   prefix = "distilbert",
   aliases = { hidden_size = "dim", num_attention_heads = "n_heads", num_hidden_layers = "n_layers" },
   settings = common.of_family({
      vocab_size = check.count(30522),
      dim = check.count(768),
      n_layers = common.layer_count(6),
      n_heads = check.count(12),
      hidden_dim = check.count(3072),
      activation = blocks.activation("gelu"),
      dropout = check.fraction(0.1),
      attention_dropout = check.fraction(0.1),
      qa_dropout = check.fraction(0.1),
      seq_classif_dropout = check.fraction(0.2),
      max_position_embeddings = check.count(512),
      sinusoidal_pos_embds = check.boolean(false),
      pad_token_id = check.whole(0),
   }),
   names = check.merge(bert.names, {
      ["layers.#.attn.q_proj"] = "@transformer.layer.#.attention.q_lin",
      ["layers.#.attn.k_proj"] = "@transformer.layer.#.attention.k_lin",
      ["layers.#.attn.v_proj"] = "@transformer.layer.#.attention.v_lin",
      ["layers.#.attn.o_proj"] = "@transformer.layer.#.attention.out_lin",
      ["layers.#.attn_norm"] = "@transformer.layer.#.sa_layer_norm",
      ["layers.#.mlp.up_proj"] = "@transformer.layer.#.ffn.lin1",
      ["layers.#.mlp.down_proj"] = "@transformer.layer.#.ffn.lin2",
      ["layers.#.mlp_norm"] = "@transformer.layer.#.output_layer_norm",
      pre_classifier = "pre_classifier",
      lm_dense = "vocab_transform",
      lm_norm = "vocab_layer_norm",
      lm_head = "vocab_projector",
      lm_bias = "vocab_projector.bias",
   }),
})

BERT.families = {
   bert = bert,
   roberta = roberta,
   ["xlm-roberta"] = check.merge(roberta, {
      architecture = "XLMRoberta",
      settings = check.merge(roberta.settings, { vocab_size = bert.settings.vocab_size }),
   }),
   distilbert = distilbert,
}

return { families = BERT.families }
