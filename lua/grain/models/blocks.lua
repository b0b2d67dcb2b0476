-- The layers that transformer families share: attention, the feed-forward network, and a block of both.

local Chain = require("grain.chain.base").Chain
local chain = require "grain.chain"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local init = require "grain.init"
local lazy_require = require "grain.core.lazy_require"
local is_own_code = require "grain.models.own_code"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local scopes = require "grain.tensor.scope"
local upcalls = require "grain.core.upcalls"

local blocks = {}

---@param x grain.Tensor
---@return grain.Tensor
local function tanh_gelu(x)
   return (ops.gelu(x, "tanh"))
end

--- By transformers' names.
---@type table<string, fun(x: grain.Tensor): grain.Tensor>
blocks.ACTIVATIONS = {
   gelu = ops.gelu,
   gelu_python = ops.gelu,
   gelu_new = tanh_gelu,
   gelu_fast = tanh_gelu,
   gelu_pytorch_tanh = tanh_gelu,
   relu = ops.relu,
   silu = ops.silu,
   swish = ops.silu,
   tanh = ops.tanh,
   quick_gelu = function(x)
      return x * ops.sigmoid(1.702 * x)
   end,
   relu2 = function(x)
      return ops.square(ops.relu(x))
   end,
}

--- The rule for a setting that names an activation.
---@param default string
---@return grain.Rule
function blocks.activation(default)
   return check.one_of(check.names(blocks.ACTIVATIONS), default)
end

--- An initializer that draws from a normal distribution.
---@param std number
---@return fun(x: grain.Tensor)
function blocks.normal(std)
   return function(x)
      init.normal(x, 0, std)
   end
end

--- A Linear layer whose bias starts at zero.
---@param inputs integer
---@param outputs integer
---@param weight_init grain.Initializer
---@param bias? boolean true by default
---@return grain.Chain
function blocks.linear(inputs, outputs, weight_init, bias)
   return chain.Linear(inputs, outputs, { init = weight_init, bias = bias, bias_init = 0 })
end

---@param layer grain.Chain
---@param x grain.Tensor
---@param p number?
---@return grain.Tensor
function blocks.drop(layer, x, p)
   return p and p > 0 and layer.training and ops.dropout(x, p, true) or x
end

--- What a family chooses about its blocks.
---@class grain.BlockSettings
---@field width integer
---@field heads integer
---@field hidden integer the width inside the feed-forward network
---@field activation string
---@field init grain.Initializer
---@field norm fun(width: integer): grain.Chain
---@field kv_heads? integer
---@field head_width? integer
---@field scale? number of the attention scores
---@field window? integer
---@field bias? table<string, boolean> false for q, k, v, o or mlp if that projection has none
---@field gated? boolean
---@field qk_norm? boolean whether each head's queries and keys are normalised
---@field post_norm? boolean whether a norm follows each residual sum, rather than starting each branch
---@field cross? boolean whether it also attends to an encoder's result
---@field dropout? table<string, number> of attention `weights`, `attended` and `hidden` values, and `mlp`

--- Attention over the tokens of a batch, and those in their cache. Each of q, k and v is batch × heads × time
--- × width, and the result is batch × time × heads·width.
---@param layer grain.Chain with `index` and `dropout`, and perhaps `scale` and `window`
---@param q grain.Tensor
---@param k grain.Tensor
---@param v grain.Tensor
---@param tokens grain.Tokens|table
---@return grain.Tensor
function blocks.attend(layer, q, k, v, tokens)
   if tokens.rotate then
      q, k = tokens.rotate(q), tokens.rotate(k)
   end
   if tokens.cache then
      k, v = tokens.cache:update(tokens.step, layer.index, k, v)
   end
   local own =
      { scale = layer.scale, window = layer.window, dropout = layer.training and layer.dropout or nil }
   return (
      ops.scaled_dot_product_attention(q, k, v, check.merge(tokens.attention, own)):transpose(2, 3):flatten(3)
   )
end

---@class grain.ModelAttention: grain.Chain
local Attention = Chain:extend("Attention")

---@param settings grain.BlockSettings
---@param index integer of its layer
function Attention:init(settings, index)
   local width, bias = settings.width, settings.bias or {}
   local head_width = settings.head_width or width / settings.heads
   self.heads, self.kv_heads, self.index = settings.heads, settings.kv_heads or settings.heads, index
   self.scale, self.window, self.dropout = settings.scale, settings.window, (settings.dropout or {}).weights
   self.q_proj = blocks.linear(width, self.heads * head_width, settings.init, bias.q)
   self.k_proj = blocks.linear(width, self.kv_heads * head_width, settings.init, bias.k)
   self.v_proj = blocks.linear(width, self.kv_heads * head_width, settings.init, bias.v)
   self.o_proj = blocks.linear(self.heads * head_width, width, settings.init, bias.o)
   if settings.qk_norm then
      self.q_norm, self.k_norm = settings.norm(head_width), settings.norm(head_width)
   end
end

---@param x grain.Tensor
---@return { keys: grain.Tensor, values: grain.Tensor }
function Attention:keys_and_values(x)
   local keys = ops.split_heads(self.k_proj(x), self.kv_heads)
   return {
      keys = self.k_norm and self.k_norm(keys) or keys,
      values = ops.split_heads(self.v_proj(x), self.kv_heads),
   }
end

---@param x grain.Tensor
---@param tokens grain.Tokens|table
---@param source? { keys: grain.Tensor, values: grain.Tensor } those of another sequence
---@return grain.Tensor
function Attention:forward(x, tokens, source)
   local queries = ops.split_heads(self.q_proj(x), self.heads)
   queries, source = self.q_norm and self.q_norm(queries) or queries, source or self:keys_and_values(x)
   return (self.o_proj(blocks.attend(self, queries, source.keys, source.values, tokens)))
end

---@class grain.ModelMLP: grain.Chain
local MLP = Chain:extend("MLP")

---@param settings grain.BlockSettings
function MLP:init(settings)
   local bias = (settings.bias or {}).mlp
   self.activation, self.dropout = settings.activation, (settings.dropout or {}).hidden
   self.gate_proj = settings.gated and blocks.linear(settings.width, settings.hidden, settings.init, bias)
      or nil
   self.up_proj = blocks.linear(settings.width, settings.hidden, settings.init, bias)
   self.down_proj = blocks.linear(settings.hidden, settings.width, settings.init, bias)
end

---@param x grain.Tensor
---@return grain.Tensor
function MLP:forward(x)
   local activate, gate = blocks.ACTIVATIONS[self.activation], self.gate_proj and self.gate_proj(x)
   local up = self.up_proj(x)
   local hidden = not gate and activate(up)
      or activate == ops.silu and ops.swiglu(gate, up)
      or activate(gate) * up
   return (self.down_proj(blocks.drop(self, hidden, self.dropout)))
end

---@class grain.ModelBlock: grain.Chain
local Block = Chain:extend("Block")

---@param settings grain.BlockSettings
---@param index integer
function Block:init(settings, index)
   local dropout = settings.dropout or {}
   self.post_norm, self.attention_dropout, self.mlp_dropout =
      settings.post_norm, dropout.attended, dropout.mlp
   self.attn_norm, self.attn = settings.norm(settings.width), Attention(settings, index)
   if settings.cross then
      self.cross_norm, self.cross_attn = settings.norm(settings.width), Attention(settings, index)
   end
   self.mlp_norm, self.mlp = settings.norm(settings.width), MLP(settings)
end

--- Adds `branch(x, ...)` to x, with a norm before the branch or after the sum.
---@param block grain.ModelBlock
---@param x grain.Tensor
---@param norm any
---@param dropout number?
---@param branch any
---@param ... any
---@return grain.Tensor
local function residual(block, x, norm, dropout, branch, ...)
   local sum = x + blocks.drop(block, branch(block.post_norm and x or norm(x), ...), dropout)
   return block.post_norm and norm(sum) or sum
end

---@param x grain.Tensor
---@param tokens grain.Tokens|table
---@param encoded? grain.Encoded
---@return grain.Tensor
function Block:forward(x, tokens, encoded)
   x = residual(self, x, self.attn_norm, self.attention_dropout, self.attn, tokens)
   if encoded then
      local source = encoded.layers[self.attn.index]
      x = residual(self, x, self.cross_norm, self.attention_dropout, self.cross_attn, encoded, source)
   end
   return (residual(self, x, self.mlp_norm, self.mlp_dropout, self.mlp))
end

--- A list of blocks.
---@param count integer
---@param settings grain.BlockSettings
---@param windows? table<integer, integer> the sliding window of each block that has one
---@return grain.Chain[]
function blocks.stack(count, settings, windows)
   if not settings.head_width and settings.width % settings.heads ~= 0 then
      errors.raise("a width of %d does not divide into %d heads", settings.width, settings.heads)
   elseif settings.heads % (settings.kv_heads or 1) ~= 0 then
      errors.raise("%d heads do not divide among %d heads of keys", settings.heads, settings.kv_heads)
   end
   local list = {}
   for i = 1, count do
      list[i] = Block(check.merge(settings, { window = windows and windows[i] }), i)
   end
   return list
end

--- From this many elements in a block's input, its temporaries are freed as it ends. The next block then
--- reuses their memory, which is still in the cache.
local FEWEST_FREED = 2 ^ 13

---@param layer any
---@param ... any
---@return grain.Tensor
local function call_and_free(layer, ...)
   local is_own = members.is_chain(layer) and is_own_code(members.chains(layer))
   return is_own and scopes.strict(layer, ...) or layer(...)
end

--- Passes `x` through a list of blocks. With `model.recompute`, training keeps only each block's input.
---@param model grain.Chain
---@param layers grain.Chain[]
---@param x grain.Tensor
---@param tokens grain.Tokens|table
---@param ... any the blocks' other arguments
---@return grain.Tensor
function blocks.run(model, layers, x, tokens, ...)
   x = tokens.cache and tokens:widen(x) or x
   local recompute = model.recompute and model.training and lazy_require("grain.autograd.recompute").recompute
   local call = recompute or (not upcalls.tracer and x:numel() >= FEWEST_FREED and call_and_free)
   for _, layer in ipairs(layers) do
      x = call and call(layer, x, tokens, ...) or layer(x, tokens, ...)
   end
   return x
end

return blocks
