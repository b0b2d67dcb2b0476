-- Ordering an epoch so that each batch has samples of similar length, and so needs little padding.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local length_groups = {}

--- Shuffled samples are sorted in pools of this many batches. A small data set has smaller pools, or each
--- epoch would have the same batches.
local POOL_BATCHES, FEWEST_POOLS = 50, 4

local LENGTH = check.nonnegative()

length_groups.RULE = check.rule("true, a function of a sample, or a list of lengths", function(value)
   return type(value) == "boolean" or check.is_callable(value) or check.is_list_of(value, LENGTH.test)
end)(false)

---@param sample any
---@param position integer
---@return integer
local function own_length(sample, position)
   if handles.is_tensor(sample) and sample.ndim > 0 then
      return sample:size(1)
   elseif type(sample) ~= "string" and not check.is_list_of(sample, check.number().test) then
      errors.raise(
         "loader: sample %d is not a string, a list of numbers or a tensor with a first axis, "
            .. "so make 'group_by_length' a function that gives a sample's length",
         position
      )
   end
   return #sample
end

--- The length of each sample, as the option `group_by_length` defines it.
---@param source grain.Samples
---@param option true|function|number[]
---@return grain.Tensor
function length_groups.measure(source, option)
   local count, lengths = source.size(), check.is_plain(option) and option or {}
   if lengths == option and #lengths ~= count then
      errors.raise("loader: 'group_by_length' lists %d lengths, but there are %d samples", #lengths, count)
   elseif lengths ~= option and not source.sample then
      errors.raise("loader: this data set has no get(i), so 'group_by_length' must be a list of lengths")
   end
   for i = #lengths + 1, count do
      local sample = source.sample(i)
      local length = option == true and own_length(sample, i) or option(sample)
      lengths[i] = check.argument("loader", "the length of sample " .. i, length, LENGTH)
   end
   return (tables.to_tensor(lengths, "float64"):keep())
end

--- A number that other lengths would hardly give, and that every machine computes exactly.
---@param lengths grain.Tensor
---@return integer
function length_groups.checksum(lengths)
   local sum = 0
   for _, length in ipairs(lengths:totable()) do
      sum = (sum * 257 + math.floor(length) % 2 ^ 31) % (2 ^ 31 - 1)
   end
   return sum
end

---@param indices grain.Tensor
---@param lengths grain.Tensor
---@return grain.Tensor
local function longest_first(indices, lengths)
   return (indices:index_select(1, lengths:index_select(1, indices):argsort(1, true, { stable = true })))
end

--- Rearranges an epoch's order. Unshuffled, it is sorted. Otherwise each pool is, and then the whole batches
--- are shuffled. A short batch stays last, and what `drop_last` leaves out is not chosen by its length.
---@param order grain.Tensor
---@param lengths grain.Tensor
---@param options table the loader's
---@return grain.Tensor
function length_groups.arrange(order, lengths, options)
   if order:size(1) ~= lengths:size(1) then
      local message = "loader: the data set had %d samples when they were measured, and now has %d"
      errors.raise(message, lengths:size(1), order:size(1))
   end
   local size = options.batch_size
   local batches = math.floor(order:size(1) / size)
   order = options.drop_last and order:narrow(1, 1, batches * size) or order
   if not options.shuffle or batches == 0 then
      return (longest_first(order, lengths))
   end
   local count, pools = order:size(1), {}
   local pool = size * math.min(POOL_BATCHES, math.ceil(batches / FEWEST_POOLS))
   for first = 1, count, pool do
      pools[#pools + 1] = longest_first(order:narrow(1, first, math.min(pool, count - first + 1)), lengths)
   end
   local whole, rest = ops.cat(pools, 1):split({ batches * size, count - batches * size }, 1)
   return (
      ops.cat({ whole:reshape(batches, size):index_select(1, ops.randperm(batches)):flatten(), rest }, 1)
   )
end

return length_groups
