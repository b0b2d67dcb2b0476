-- The key-value cache, for decoding a token at a time.
--
-- Its memory is allocated once, and all that changes from step to step is in tensors. So a decoding step
-- changes no Lua state, and `compile` needs one plan for every step.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"
local upcalls = require "grain.core.upcalls"

--- The keys and values of the tokens that a decoder has seen.
---@class grain.KVCache
---@field batch integer
---@field capacity integer
---@field package layers { keys: grain.Tensor, values: grain.Tensor }[] batch × heads × capacity × width
---@field package length grain.Tensor how many tokens each row holds, padding included
---@field package real grain.Tensor batch × capacity: false for padding
---@field package counts grain.Tensor batch × 1: each row's real tokens
local KVCache = {}
local meta = { __name = "key-value cache", __index = KVCache }

local CACHE = check.rule("what new_cache made", function(value)
   return getmetatable(value) == meta and rawget(value, "layers")
end)

local OPTIONS = {
   layers = check.required(check.layers()),
   batch = check.required(check.count()),
   heads = check.required(check.count()),
   capacity = check.required(check.count()),
   width = check.required(check.count()),
   dtype = check.string("float32"),
   device = check.string("cpu"),
}

--- A key-value cache for a decoder of your own, with room for `capacity` tokens in each of `batch` sequences.
--- `heads` counts the heads of the keys, and `width` is that of one head.
---@param options table layers, batch, heads, capacity, width, dtype, device
---@return grain.KVCache
local function new(options)
   local given = check.options("KVCache", options, OPTIONS)
   local shape, device = { given.batch, given.heads, given.capacity, given.width }, given.device
   local like, integers = { dtype = given.dtype, device = device }, { dtype = "int64", device = device }
   local self = { batch = given.batch, capacity = given.capacity, layers = {} }
   for i = 1, given.layers do
      self.layers[i] = { keys = ops.zeros(shape, like), values = ops.zeros(shape, like) }
   end
   self.length, self.counts = ops.zeros({ 1 }, integers), ops.zeros({ given.batch, 1 }, integers)
   self.real = ops.zeros({ given.batch, given.capacity }, { dtype = "bool", device = device })
   return setmetatable(self, meta)
end

--- How many tokens each row holds, padding included. While `compile` traces, that is unknown and this gives
--- 0.
---@return integer
function KVCache:size()
   check.argument("size", "self", self, CACHE())
   return upcalls.tracer and 0 or self.length:item()
end

--- What the layers of one forward pass share.
---@class grain.CacheStep
---@field positions grain.Tensor batch × time: each new token's place among the real tokens of its row, from 0
---@field package slots grain.Tensor time: their places in the cache
---@field attention table the options for scaled_dot_product_attention
---@field package counts grain.Tensor

--- Starts a forward pass on new ids. `mask` has their shape, and is 0 for padding. The result has their
--- `positions`, and the `attention` options to use with the keys and values that `update` returns.
---@param ids grain.Tensor batch × time
---@param mask? grain.Tensor
---@return grain.CacheStep
function KVCache:begin(ids, mask)
   check.argument("begin", "self", self, CACHE())
   local batch, time = check.argument("begin", "ids", ids, check.tensor()):size(1), ids:size(2)
   local total = self:size() + time
   if batch ~= self.batch or total > self.capacity then
      errors.raise("%dx%d tokens do not fit a cache for %dx%d", batch, total, self.batch, self.capacity)
   end
   local real = mask == nil and ops.ones_like(ids, { dtype = "bool" }) or ops.ne(mask, 0)
   local slots = self.length + ops.arange(time, { dtype = "int64", device = ids.device })
   local counts = self.counts + real:to("int64"):cumsum(2)
   self.real:index_copy_(2, slots, real)
   return {
      slots = slots,
      counts = counts:narrow(2, time, 1),
      positions = (counts - 1):clamp(0),
      attention = {
         causal = "bottom_right",
         key_length = self.length + time,
         mask = self.real:view(batch, 1, 1, -1),
      },
   }
end

local STEP = check.rule("what begin returned", function(value)
   return check.is_plain(value) and value.slots and check.is_plain(value.attention)
end)()

--- Stores one layer's new keys and values, each batch × heads × time × width, and returns all of them.
---@param step grain.CacheStep
---@param layer integer
---@param keys grain.Tensor
---@param values grain.Tensor
---@return grain.Tensor keys, grain.Tensor values
function KVCache:update(step, layer, keys, values)
   local store = check.argument("update", "self", self, CACHE()).layers[layer]
   local slots = check.argument("update", "step", step, STEP).slots
   if not store then
      errors.raise("the cache is for %d layers, and has no layer %s", #self.layers, errors.describe(layer))
   elseif
      check.argument("update", "keys", keys, check.tensor()).requires_grad
      or check.argument("update", "values", values, check.tensor()).requires_grad
   then
      errors.raise("a cache keeps no gradients; call the model under grain.no_grad")
   end
   return store.keys:index_copy_(3, slots, keys), store.values:index_copy_(3, slots, values)
end

--- Ends a forward pass. Only now does the cache count the new tokens, so a pass that fails loses nothing.
---@param step grain.CacheStep
function KVCache:finish(step)
   check.argument("finish", "self", self, CACHE())
   local counts = check.argument("finish", "step", step, STEP).counts
   if
      not (
         handles.is_tensor(counts)
         and counts.ndim == 2
         and counts:size(1) == self.batch
         and counts:size(2) == 1
      )
   then
      errors.raise("finish: the step is not what begin returned for this cache of %d rows", self.batch)
   end
   self.length:copy_(step.attention.key_length)
   self.counts:copy_(counts)
end

--- Makes row i a copy of row `rows[i]`, which counts from 0, as beam search needs.
---@param rows grain.Tensor
function KVCache:reorder(rows)
   check.argument("reorder", "self", self, CACHE())
   local length, parts = upcalls.tracer and self.capacity or self:size(), { self.real, self.counts }
   for _, store in ipairs(self.layers) do
      parts[#parts + 1] = store.keys:narrow(3, 1, length)
      parts[#parts + 1] = store.values:narrow(3, 1, length)
   end
   for _, part in ipairs(parts) do
      part:copy_(part:index_select(1, rows))
   end
end

--- Frees the keys and values now, for a cache that nobody will use again.
---@param cache grain.KVCache
local function free(cache)
   for _, store in ipairs(cache.layers) do
      handles.free(store.keys)
      handles.free(store.values)
   end
end

--- Makes room for more tokens. A plan that uses the cache must then be traced anew.
---@param cache grain.KVCache
---@param capacity integer
---@param may_free boolean whether nobody else has seen the keys and values
local function grow(cache, capacity, may_free)
   local more = capacity - cache.capacity
   for _, store in ipairs(cache.layers) do
      for _, name in ipairs({ "keys", "values" }) do
         local old = store[name]
         store[name] = ops.pad(old, { 0, 0, 0, more }):keep()
         if may_free then
            handles.free(old)
         end
      end
   end
   cache.real, cache.capacity = ops.pad(cache.real, { 0, more }):keep(), capacity
end

return { KVCache = new, CACHE = CACHE, free = free, grow = grow }
