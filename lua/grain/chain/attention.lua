-- Multi-head attention, and the transformer blocks around it.

local Chain = require("grain.chain.base").Chain
local Linear = require("grain.chain.linear").Linear
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local initializer = require "grain.chain.initializer"
local invoke = require "grain.ffi.invoke"
local norms = require "grain.chain.norms"
local ops = require "grain.tensor.ops"

local CAUSAL = check.rule('true, false or "bottom_right"', function(value)
   return type(value) == "boolean" or value == "bottom_right"
end)

local SHARED = {
   bias = check.boolean(true),
   causal = CAUSAL(false),
   dropout = check.fraction(0),
   kv_heads = check.count(),
   window = check.count(),
   init = initializer.rule(),
   bias_init = initializer.rule(),
}
local ATTENTION = check.merge(SHARED, { kdim = check.count(), vdim = check.count() })
local BLOCK = check.merge(SHARED, {
   hidden = check.count(),
   activation = check.callable(),
   norm_first = check.boolean(true),
   eps = check.positive(1e-5),
})
local CALL = { mask = check.any(), causal = CAUSAL(), cache = check.table() }

--- Checks a constructor's arguments. Returns its options, and those for its Linear layers.
---@param who string
---@param rules table<string, grain.Rule>
---@param width integer
---@param heads integer
---@param options? table
---@return table, table
local function check_arguments(who, rules, width, heads, options)
   check.argument(who, "width", width, check.count())
   check.argument(who, "heads", heads, check.count())
   if width % heads ~= 0 then
      errors.raise("%s: a width of %d does not divide into %d heads", who, width, heads)
   end
   options = check.options(who, options, rules)
   if heads % (options.kv_heads or heads) ~= 0 then
      errors.raise("%s: %d heads are not a multiple of kv_heads = %d", who, heads, options.kv_heads)
   end
   return options, { bias = options.bias, init = options.init, bias_init = options.bias_init }
end

--- Multi-head attention, with its input and output projections, on tensors of batch x time x width.
---@class grain.MultiHeadAttention: grain.Chain
local MultiHeadAttention = Chain:extend("MultiHeadAttention")

---@param width integer
---@param heads integer
---@param options? table causal, window, kv_heads, dropout, bias, kdim, vdim, init, bias_init
function MultiHeadAttention:init(width, heads, options)
   local given, linear = check_arguments("MultiHeadAttention", ATTENTION, width, heads, options)
   self.heads, self.causal, self.dropout = heads, given.causal, given.dropout
   self.kv_heads, self.window = given.kv_heads, given.window
   local kv_width = width / heads * (given.kv_heads or heads)
   self.query = Linear(width, width, linear)
   self.key = Linear(given.kdim or width, kv_width, linear)
   self.value = Linear(given.vdim or given.kdim or width, kv_width, linear)
   self.output = Linear(width, width, linear)
end

--- In self-attention the cache grows at each call. In cross-attention it is filled once, and then reused.
---@param self grain.MultiHeadAttention
---@param x grain.Tensor
---@param key? grain.Tensor
---@param value? grain.Tensor
---@param cache table
---@return grain.Tensor, grain.Tensor
local function keys_and_values(self, x, key, value, cache)
   if cache.keys and key and not rawequal(key, x) then
      return cache.keys, cache.values
   end
   local heads = self.kv_heads or self.heads
   local keys = ops.split_heads(self.key(key or x), heads)
   local values = ops.split_heads(self.value(value or key or x), heads)
   if cache.keys then
      return ops.cat({ cache.keys, keys }, -2), ops.cat({ cache.values, values }, -2)
   end
   return keys, values
end

--- `key` defaults to `x`, and `value` to `key`; the options may follow any of the three.
---@param x grain.Tensor
---@param key? any
---@param value? any
---@param options? { mask?: grain.Tensor, causal?: boolean|string, cache?: table }
---@return grain.Tensor
function MultiHeadAttention:forward(x, key, value, options)
   if check.is_plain(key) and value == nil and options == nil then
      key, options = nil, key
   elseif check.is_plain(value) and options == nil then
      value, options = nil, value
   end
   local given = check.options("forward", options, CALL)
   local cache, causal = given.cache or {}, given.causal or (given.causal == nil and self.causal)
   local queries = ops.split_heads(self.query(x), self.heads)
   local keys, values = keys_and_values(self, x, key, value, cache)
   local y = ops.scaled_dot_product_attention(queries, keys, values, {
      mask = given.mask,
      causal = causal and cache.keys and "bottom_right" or causal,
      window = self.window,
      enable_gqa = self.kv_heads and true,
      dropout = self.training and self.dropout or 0,
   })
   cache.keys, cache.values = keys, values
   return (self.output(ops.flatten(ops.transpose(y, -3, -2), -2)))
end

--- Self-attention and a two-layer MLP, each with a residual connection and a layer norm.
---@class grain.TransformerBlock: grain.Chain
local TransformerBlock = Chain:extend("TransformerBlock")

---@param width integer
---@param heads integer
---@param options? table hidden, activation, norm_first, eps, and MultiHeadAttention's except kdim and vdim
function TransformerBlock:init(width, heads, options)
   local given, linear = check_arguments("TransformerBlock", BLOCK, width, heads, options)
   local hidden, norm = given.hidden or (4 * width), { eps = given.eps, bias = given.bias }
   self.norm_first, self.dropout = given.norm_first, given.dropout
   self.norm1 = norms.LayerNorm(width, norm)
   self.attention = MultiHeadAttention(
      width,
      heads,
      check.merge(linear, {
         causal = given.causal,
         window = given.window,
         kv_heads = given.kv_heads,
         dropout = given.dropout,
      })
   )
   self.norm2 = norms.LayerNorm(width, norm)
   self.linear1 = Linear(width, hidden, linear)
   self.activation = given.activation or ops.gelu
   self.linear2 = Linear(hidden, width, linear)
end

---@param self grain.TransformerBlock
---@param x grain.Tensor
---@return grain.Tensor
local function drop(self, x)
   return self.dropout > 0 and ops.dropout(x, self.dropout, self.training) or x
end

---@param self grain.TransformerBlock
---@param x grain.Tensor
---@return grain.Tensor
local function feed_forward(self, x)
   return drop(self, self.linear2(drop(self, self.activation(self.linear1(x)))))
end

---@param x grain.Tensor batch x time x width
---@param options? table mask, causal and cache, for the attention
---@return grain.Tensor
function TransformerBlock:forward(x, options)
   if self.norm_first then
      x = x + drop(self, self.attention(self.norm1(x), nil, nil, options))
      return x + feed_forward(self, self.norm2(x))
   end
   x = self.norm1(x + drop(self, self.attention(x, nil, nil, options)))
   return (self.norm2(x + feed_forward(self, x)))
end

--- A TransformerBlock that also attends to an encoder's output, between its self-attention and its MLP. It is
--- causal unless told.
---@class grain.TransformerDecoderBlock: grain.TransformerBlock
local DecoderBlock = TransformerBlock:extend("TransformerDecoderBlock")

local DECODER = check.merge(BLOCK, { causal = CAUSAL(true) })
local MEMORY = check.rule("a tensor", function(value)
   return handles.is_tensor(value) or invoke.is_symbol(value)
end)()
local DECODER_CALL = check.merge(CALL, { memory_mask = check.any() })

---@param width integer
---@param heads integer
---@param options? table those of TransformerBlock
function DecoderBlock:init(width, heads, options)
   local given, linear = check_arguments("TransformerDecoderBlock", DECODER, width, heads, options)
   TransformerBlock.init(self, width, heads, given)
   self.cross_attention = MultiHeadAttention(
      width,
      heads,
      check.merge(linear, { kv_heads = given.kv_heads, dropout = given.dropout })
   )
   self.norm3 = norms.LayerNorm(width, { eps = given.eps, bias = given.bias })
end

---@param x grain.Tensor batch x time x width
---@param memory grain.Tensor the encoder's output: batch x its own time x width
---@param options? table mask and causal for the self-attention, memory_mask, and one cache for both
---@return grain.Tensor
function DecoderBlock:forward(x, memory, options)
   check.argument("forward", "memory", memory, MEMORY)
   local given = check.options("forward", options, DECODER_CALL)
   local cache = given.cache or {}
   cache.memory = cache.memory or {}
   local own = { mask = given.mask, causal = given.causal, cache = cache }
   local cross = { mask = given.memory_mask, cache = cache.memory }
   if self.norm_first then
      x = x + drop(self, self.attention(self.norm1(x), nil, nil, own))
      x = x + drop(self, self.cross_attention(self.norm2(x), memory, nil, cross))
      return x + feed_forward(self, self.norm3(x))
   end
   x = self.norm1(x + drop(self, self.attention(x, nil, nil, own)))
   x = self.norm2(x + drop(self, self.cross_attention(x, memory, nil, cross)))
   return (self.norm3(x + feed_forward(self, x)))
end

return {
   MultiHeadAttention = MultiHeadAttention,
   TransformerBlock = TransformerBlock,
   TransformerDecoderBlock = DecoderBlock,
}
