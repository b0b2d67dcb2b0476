-- The Vision Transformer (Dosovitskiy and others, 2020): an encoder over the patches of an image.

local Model = require "grain.models.model"
local blocks = require "grain.models.blocks"
local chain = require "grain.chain"
local check = require "grain.core.check"
local common = require "grain.models.settings"
local errors = require "grain.core.errors"
local initializer = require "grain.chain.initializer"
local losses = require "grain.models.losses"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

---@class grain.ViT: grain.Model
local ViT = Model:extend("ViT")

---@param size integer|integer[]
---@return integer, integer
local function height_and_width(size)
   if type(size) == "number" then
      return size, size
   end
   return size[1], size[2] or size[1]
end

---@param c table
function ViT:init(c)
   local width, init, dropout = c.hidden_size, blocks.normal(c.initializer_range), c.hidden_dropout_prob
   local function norm()
      return chain.LayerNorm(width, { eps = c.layer_norm_eps })
   end
   local function learned(count)
      return members.parameter(initializer.apply(init, initializer.full({ 1, count, width }, 0)))
   end
   local patch, image = { height_and_width(c.patch_size) }, { height_and_width(c.image_size) }
   self.config, self.drop = c, chain.Dropout(dropout)
   self.patch_embed =
      chain.Conv2d(c.num_channels, width, patch, { stride = patch, init = init, bias_init = 0 })
   self.cls_token = learned(1)
   self.position_embed = learned(math.floor(image[1] / patch[1]) * math.floor(image[2] / patch[2]) + 1)
   self.layers = blocks.stack(c.num_hidden_layers, {
      width = width,
      heads = c.num_attention_heads,
      hidden = c.intermediate_size,
      activation = c.hidden_act,
      init = init,
      norm = norm,
      bias = { q = c.qkv_bias, k = c.qkv_bias, v = c.qkv_bias },
      dropout = { weights = c.attention_probs_dropout_prob, attended = dropout, mlp = dropout },
   })
   self.norm = norm()
   if c.task == "classification" then
      self.classifier = blocks.linear(width, c.num_labels, init)
   elseif c.add_pooling_layer then
      self.pooler = blocks.linear(width, c.pooler_output_size or width, init)
   end
end

--- From batch × channels × height × width, the classes' logits. The task "base" gives the hidden state of the
--- class token and then of each patch.
---@param pixels grain.Tensor
---@return grain.Tensor
function ViT:forward(pixels)
   local height, width = height_and_width(self.config.image_size)
   if
      check.argument("forward", "pixels", pixels, check.tensor()).ndim ~= 4
      or pixels:size(3) ~= height
      or pixels:size(4) ~= width
   then
      errors.raise(
         "the model takes batch x channels x %d x %d, not %s; see models.preprocessor",
         height,
         width,
         tables.shape_text(pixels.shape)
      )
   end
   local patches = self.patch_embed(Model._as_input(pixels, self.cls_token)):flatten(3):transpose(2, 3)
   local x = ops.cat({ self.cls_token:expand(pixels:size(1), 1, -1), patches }, 2) + self.position_embed
   local unmasked = { attention = {} }
   x = blocks.run(self, self.layers, self.drop(x), unmasked)
   return self.classifier and self.classifier(self.norm(x:select(2, 1))) or self.norm(x)
end

ViT.loss = losses.of_images

ViT.families = {
   vit = {
      class = ViT,
      architecture = "ViT",
      prefix = "vit",
      tasks = { base = "Model", classification = "ForImageClassification" },
      settings = common.of_family({
         hidden_size = check.count(768),
         num_hidden_layers = common.layer_count(12),
         num_attention_heads = check.count(12),
         intermediate_size = check.count(3072),
         hidden_act = blocks.activation("gelu"),
         hidden_dropout_prob = check.fraction(0),
         attention_probs_dropout_prob = check.fraction(0),
         layer_norm_eps = check.nonnegative(1e-12),
         image_size = check.sizes(224),
         patch_size = check.sizes(16),
         num_channels = check.count(3),
         qkv_bias = check.boolean(true),
         pooler_output_size = check.count(),
         add_pooling_layer = check.boolean(false),
      }),
      fixed = { is_causal = false },
      ignored = { "^pooler%.", "mask_token$" },
      adapt = function(config, _, stored)
         config.add_pooling_layer = stored["pooler.dense.weight"] ~= nil
      end,
      names = {
         patch_embed = "@embeddings.patch_embeddings.projection",
         cls_token = "@embeddings.cls_token",
         position_embed = "@embeddings.position_embeddings",
         ["layers.#.attn.q_proj"] = "@encoder.layer.#.attention.attention.query",
         ["layers.#.attn.k_proj"] = "@encoder.layer.#.attention.attention.key",
         ["layers.#.attn.v_proj"] = "@encoder.layer.#.attention.attention.value",
         ["layers.#.attn.o_proj"] = "@encoder.layer.#.attention.output.dense",
         ["layers.#.attn_norm"] = "@encoder.layer.#.layernorm_before",
         ["layers.#.mlp.up_proj"] = "@encoder.layer.#.intermediate.dense",
         ["layers.#.mlp.down_proj"] = "@encoder.layer.#.output.dense",
         ["layers.#.mlp_norm"] = "@encoder.layer.#.layernorm_after",
         norm = "@layernorm",
         pooler = "@pooler.dense",
         classifier = "classifier",
      },
   },
}

return { families = ViT.families }
