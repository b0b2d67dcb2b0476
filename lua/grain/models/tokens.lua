-- A batch of token ids on its way through a model: their positions, and what attention must know of them.
--
-- A padded batch is *packed* where that is possible: its real tokens are laid end to end as a batch of one,
-- so that no layer spends time on the padding.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local modes = require "grain.ffi.modes"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"
local transforms = require "grain.ffi.transforms"
local upcalls = require "grain.core.upcalls"

--- Packing copies the tokens twice, which a batch with hardly any padding would not repay.
local MAX_SHARE_PACKED = 0.97

--- Up to this many tokens, reading the weights takes longer than the arithmetic on them.
local FEW_TOKENS = 8

---@class grain.Tokens
---@field ids grain.Tensor batch × time, or 1 × tokens if they are packed
---@field positions grain.Tensor in that shape, or 1 × time
---@field attention table options for scaled_dot_product_attention
---@field batch integer
---@field time integer
---@field mask? grain.Tensor batch × time, false for padding
---@field rows? grain.Tensor if they are packed, each one's place in the flattened batch
---@field cache? grain.KVCache
---@field step? grain.CacheStep
---@field dtype? string that of the results, if the layers work in a wider one
---@field rotate? fun(x: grain.Tensor): grain.Tensor a family's rotary embedding of queries and keys
local Tokens = {}
Tokens.__index = Tokens

Tokens.IDS = check.rule("a tensor of batch x time, with at least one id", function(value)
   return handles.is_tensor(value) and value.ndim == 2 and value:numel() > 0
end)()

--- Raises unless `ids` is a batch. A vector, as `encode` gives it, is the usual mistake.
---@param who string
---@param ids any
---@return grain.Tensor
function Tokens.check(who, ids)
   if handles.is_tensor(ids) and ids.ndim == 1 then
      errors.raise("%s: 'ids' must be batch x time, not a vector; for one text, pass ids:unsqueeze(1)", who)
   end
   return (check.argument(who, "ids", ids, Tokens.IDS))
end

--- Whether Lua may branch on a tensor's values. It may not under `compile` or `vmap`, and on a GPU the read
--- would wait for the device.
---@param x grain.Tensor
---@return boolean
function Tokens.is_readable(x)
   return not (upcalls.tracer or transforms.is_mapping()) and x.device == "cpu"
end

--- Raises unless `x` has the shape of the ids. Returns it on their device.
---@param name string
---@param x grain.Tensor
---@param ids grain.Tensor
---@return grain.Tensor
function Tokens.beside(name, x, ids)
   if x.ndim ~= 2 or x:size(1) ~= ids:size(1) or x:size(2) ~= ids:size(2) then
      local found, wanted = tables.shape_text(x.shape), tables.shape_text(ids.shape)
      errors.raise("'%s' has shape %s, but the ids have shape %s", name, found, wanted)
   end
   return (x:to(ids.device))
end

---@class grain.TokenOptions
---@field mask? grain.Tensor
---@field cache? grain.KVCache
---@field causal? boolean
---@field may_pack? boolean
---@field limit? integer the model's number of positions

---@param ids grain.Tensor
---@param options grain.TokenOptions
---@return grain.Tokens
function Tokens.new(ids, options)
   local cache, mask = options.cache, options.mask
   local batch, time, seen = ids:size(1), ids:size(2), cache and cache:size() or 0
   if options.limit and seen + time > options.limit then
      errors.raise("%s tokens are more than the model's %d positions", tostring(seen + time), options.limit)
   elseif mask and cache and mask.ndim == 2 and mask:size(2) == seen + time then
      mask = mask:narrow(2, seen + 1, time) -- as in transformers, it may cover the cached tokens too
   end
   mask = mask and Tokens.beside("mask", mask, ids):ne(0)
   local self = setmetatable({ ids = ids, mask = mask, cache = cache, batch = batch, time = time }, Tokens)
   if cache then
      self.step = cache:begin(ids, mask)
      self.positions, self.attention = self.step.positions, self.step.attention
      return self
   end
   self.positions = ops.arange(time, { dtype = "int64", device = ids.device }):unsqueeze(1)
   self.attention = { causal = options.causal, mask = mask and mask:view(batch, 1, 1, time) }
   if mask and options.causal then -- a decoder counts from its first real token
      self.positions = (self.positions - self:first_real()):clamp(0)
   end
   if mask and options.may_pack and Tokens.is_readable(ids) then
      self:try_packing()
   end
   return self
end

function Tokens:try_packing()
   local rows = self.mask:flatten():nonzero():flatten()
   local share = rows:numel() / self.mask:numel()
   if share == 1 then
      self.attention.mask = nil
   elseif share > 0 and share <= MAX_SHARE_PACKED then
      local ends = self.mask:to("int64"):sum(2):cumsum(1)
      self.rows, self.attention.mask, self.attention.offsets = rows, nil, ops.pad(ends, { 1, 0 })
      self.positions, self.ids = self:pack(self.positions:expand_as(self.ids)), self:pack(self.ids)
   end
end

--- Packs `x` as the ids were packed: its values at the real tokens, as a batch of one. If the ids were not
--- packed, it returns `x`.
---@param x grain.Tensor batch × time
---@return grain.Tensor
function Tokens:pack(x)
   return self.rows and x:flatten():index_select(1, self.rows):unsqueeze(1) or x
end

--- Lays the layers' result out as batch × time × width. If the tokens were packed, the padding gets zeros.
---@param x grain.Tensor
---@return grain.Tensor
function Tokens:unpack(x)
   if not self.rows then
      return x
   end
   local zeros = ops.zeros({ self.batch * self.time, x:size(3) }, { dtype = x.dtype, device = x.device })
   return zeros:index_copy(1, self.rows, x[1]):view(self.batch, self.time, -1)
end

--- As `unpack`, but always with zeros for the padding.
---@param x grain.Tensor
---@return grain.Tensor
function Tokens:hidden_states(x)
   return self.mask and not self.rows and x:masked_fill(self.mask:logical_not():unsqueeze(3), 0)
      or self:unpack(x)
end

--- The place of each row's first real token, as batch × 1.
---@return grain.Tensor
function Tokens:first_real()
   return self.mask:to("int64"):argmax(2, { keepdim = true })
end

--- The vector of each row's first or last real token, as batch × 1 × width.
---@param x grain.Tensor the layers' result
---@param which "first"|"last"
---@param real? grain.Tensor in place of the mask
---@return grain.Tensor
function Tokens:pick(x, which, real)
   real, x = real or self.mask, self:unpack(x)
   if not real then
      return (x:narrow(2, which == "first" and 1 or -1, 1))
   end
   local places = which == "first" and self:first_real()
      or real:to("int64"):cumsum(2):argmax(2, { keepdim = true })
   return (x:gather(2, places:unsqueeze(3):expand(-1, 1, x:size(3))))
end

--- The first layer's input. On the CPU, a half-precision model with a cache goes on in float32, which rounds
--- less and needs no conversions. Only many tokens in bfloat16 stay so, since a processor may multiply those
--- faster.
---@param x grain.Tensor
---@return grain.Tensor
function Tokens:widen(x)
   local gains = x.dtype == "float16" or (x.dtype == "bfloat16" and self.batch * self.time <= FEW_TOKENS)
   if not (gains and self.cache and x.device == "cpu") or modes.get("autocast") then
      return x
   end
   self.dtype = x.dtype
   return (x:to("float32"))
end

--- The model's result, in the dtype that it would have without `widen`.
---@param y grain.Tensor
---@return grain.Tensor
function Tokens:narrow(y)
   return self.dtype and y:to(self.dtype) or y
end

--- Call this after the last layer.
function Tokens:finish()
   if self.cache then
      self.cache:finish(self.step)
   end
end

return Tokens
