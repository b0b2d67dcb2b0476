-- Sharding a batch among the ranks.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local handles = require "grain.ffi.handles"
local next = require "grain.core.next"

local shard = {}

---@class grain.Replica
---@field rank integer from 0
---@field size integer

--- A rank's part of a batch: how many samples come before it, and how many it has. Batch normalisation
--- cannot train on one sample, so a short last batch leaves ranks idle rather than give them only one.
---@param replica grain.Replica
---@param count integer of samples in this batch
---@param full integer and in a whole one
---@return integer before, integer own
function shard.of(replica, count, full)
   local least = full >= 2 * replica.size and 2 or 1
   local busy = math.max(1, math.min(replica.size, math.floor(count / least)))
   local before = math.min(count, math.ceil(count * replica.rank / busy))
   return before, math.min(count, math.ceil(count * (replica.rank + 1) / busy)) - before
end

--- Whether `value` is a tensor whose first axis has so many samples, or a table of nothing but those.
---@param value any
---@param count integer
---@return boolean
local function spans(value, count)
   if not check.is_plain(value) then
      return handles.is_tensor(value) and value.shape[1] == count
   end
   for _, item in entries(value) do
      if not spans(item, count) then
         return false
      end
   end
   return next(value) ~= nil
end

--- Slices `own` samples from a batch: from each tensor whose first axis has `count` of them, and from each
--- list of `count` items.
---@param batch any[]
---@param count integer
---@param before integer
---@param own integer
---@return any[]
function shard.cut(batch, count, before, own)
   local function cut(value, is_batch)
      if handles.is_tensor(value) then
         return value.shape[1] == count and value:narrow(1, before + 1, own) or value
      elseif not check.is_plain(value) then
         return value
      elseif not is_batch and #value == count and not spans(value, count) then
         return table.move(value, before + 1, before + own, 1, {})
      end
      local parts = {}
      for key, item in entries(value) do
         parts[key] = cut(item)
      end
      return parts
   end
   return (cut(batch, true))
end

return shard
