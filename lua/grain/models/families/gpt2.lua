-- GPT-2 (Radford and others, 2019), with the names that its checkpoints give its parts and settings.

local Chain = require("grain.chain.base").Chain
local chain = require "grain.chain"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local init = require "grain.init"
local initializer = require "grain.chain.initializer"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"

---@param inputs integer
---@param outputs integer
---@param config table
---@return grain.Chain
local function linear(inputs, outputs, config)
   return chain.Linear(inputs, outputs, { init = config.init, bias_init = 0 })
end

---@class grain.GPT2Attention: grain.Chain
local Attention = Chain:extend("GPT2Attention")

function Attention:init(config)
   self.heads, self.dropout = config.n_head, config.attn_pdrop
   self.c_attn = linear(config.n_embd, 3 * config.n_embd, config)
   self.c_proj = linear(config.n_embd, config.n_embd, config)
end

--- Writes the `new` positions after the `seen` ones, and returns them all.
local function extend(store, seen, new)
   store:narrow(3, seen + 1, new:size(3)):copy_(new)
   return store:narrow(3, 1, seen + new:size(3))
end

function Attention:forward(x, cache, seen)
   local batch, time = x:size(1), x:size(2)
   local q, k, v = self.c_attn(x):view(batch, time, 3 * self.heads, -1):transpose(2, 3):chunk(3, 2)
   if cache and k.requires_grad then
      errors.raise("a cache keeps no gradients; call the model under grain.no_grad")
   elseif cache then
      k, v = extend(cache.keys, seen, k), extend(cache.values, seen, v)
   end
   local options = { causal = "bottom_right", dropout = self.training and self.dropout or 0 }
   return self.c_proj(ops.scaled_dot_product_attention(q, k, v, options):transpose(2, 3):flatten(3))
end

---@class grain.GPT2MLP: grain.Chain
local MLP = Chain:extend("GPT2MLP")

function MLP:init(config)
   local hidden = config.n_inner or (4 * config.n_embd)
   self.c_fc = linear(config.n_embd, hidden, config)
   self.c_proj = linear(hidden, config.n_embd, config)
end

function MLP:forward(x)
   return self.c_proj(self.c_fc(x):gelu("tanh"))
end

---@class grain.GPT2Block: grain.Chain
local Block = Chain:extend("GPT2Block")

function Block:init(config)
   self.ln_1 = chain.LayerNorm(config.n_embd, { eps = config.layer_norm_epsilon })
   self.attn = Attention(config)
   self.ln_2 = chain.LayerNorm(config.n_embd, { eps = config.layer_norm_epsilon })
   self.mlp = MLP(config)
   self.drop = chain.Dropout(config.resid_pdrop)
end

function Block:forward(x, cache, seen)
   x = x + self.drop(self.attn(self.ln_1(x), cache, seen))
   return x + self.drop(self.mlp(self.ln_2(x)))
end

local OPTIONS = {
   vocab_size = check.count(50257),
   n_positions = check.count(1024),
   n_embd = check.count(768),
   n_inner = check.count(),
   n_layer = check.layers(12),
   n_head = check.count(12),
   embd_pdrop = check.fraction(0.1),
   attn_pdrop = check.fraction(0.1),
   resid_pdrop = check.fraction(0.1),
   layer_norm_epsilon = check.positive(1e-5),
   eos_token_id = check.whole(),
   init = initializer.rule(function(x)
      init.normal(x, 0, 0.02)
   end),
}
local CACHE = check.rule("what new_cache made", function(value)
   return check.is_plain(value) and value.capacity
end)
local CALL = { cache = CACHE(), last_only = check.boolean(false) }
local IDS = check.rule("a tensor of batch x time, with at least one id", function(value)
   return handles.is_tensor(value) and value.ndim == 2 and value:numel() > 0
end)()

--- A language model, from batch × time ids to batch × time × vocabulary scores for each next token.
---@class grain.GPT2: grain.Chain
local GPT2 = Chain:extend("GPT2")

--- The defaults are those of the smallest published model.
---@param config? table vocab_size, n_positions, n_embd, n_inner, n_layer, n_head, embd_pdrop, attn_pdrop,
--- resid_pdrop, layer_norm_epsilon, eos_token_id, init
function GPT2:init(config)
   config = check.options("GPT2", config, OPTIONS)
   if config.n_embd % config.n_head ~= 0 then
      errors.raise("GPT2: a width of %d does not divide into %d heads", config.n_embd, config.n_head)
   end
   self.config = config
   self.wte = chain.Embedding(config.vocab_size, config.n_embd, { init = config.init })
   self.wpe = chain.Embedding(config.n_positions, config.n_embd, { init = config.init })
   self.drop = chain.Dropout(config.embd_pdrop)
   self.h = {}
   for i = 1, config.n_layer do
      self.h[i] = Block(config)
   end
   self.ln_f = chain.LayerNorm(config.n_embd, { eps = config.layer_norm_epsilon })
end

--- Room for the keys and values of `batch` sequences of up to `capacity` tokens.
---@param batch integer
---@param capacity? integer all the model's positions by default
---@return table
function GPT2:new_cache(batch, capacity)
   members.check_self("new_cache", self, GPT2)
   local config, weight = self.config, self.wte.weight
   batch = check.argument("new_cache", "batch", batch, check.count())
   capacity = check.argument("new_cache", "capacity", capacity, check.count(config.n_positions))
   local cache = { batch = batch, capacity = capacity, length = 0 }
   local shape = { batch, config.n_head, capacity, config.n_embd / config.n_head }
   local like = { dtype = weight.dtype, device = weight.device }
   for i = 1, #self.h do
      cache[i] = { keys = ops.zeros(shape, like), values = ops.zeros(shape, like) }
   end
   return cache
end

--- With a `cache`, which needs `no_grad`, the ids follow those that it has seen. `last_only` gives the
--- scores of the last position alone.
---@param ids grain.Tensor
---@param options? { cache?: table, last_only?: boolean }
---@return grain.Tensor
function GPT2:forward(ids, options)
   local given = check.options("forward", options, CALL)
   local time, cache = check.argument("forward", "ids", ids, IDS):size(2), given.cache
   local seen, room = cache and cache.length or 0, self.config.n_positions
   if seen + time > room then
      errors.raise("%d tokens are more than the model's %d positions", seen + time, room)
   elseif cache and #cache ~= #self.h then
      errors.raise("the cache is for %d layers, but the model has %d", #cache, #self.h)
   elseif cache and (ids:size(1) ~= cache.batch or seen + time > cache.capacity) then
      errors.raise(
         "%dx%d tokens do not fit a cache for %dx%d",
         ids:size(1),
         seen + time,
         cache.batch,
         cache.capacity
      )
   end
   local x = self.drop(self.wte(ids) + self.wpe(ops.arange(seen, seen + time, { device = ids.device })))
   for i, block in ipairs(self.h) do
      x = block(x, cache and cache[i], seen)
   end
   if cache then
      cache.length = seen + time
   end
   x = self.ln_f(given.last_only and x:narrow(2, time, 1) or x)
   return x:matmul(self.wte.weight:t())
end

GPT2.generate = require("grain.models.generation").generate

return { GPT2 = GPT2, OPTIONS = OPTIONS }
