-- Joining sequences of different lengths into one batch.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local OPTIONS = {
   padding_value = check.rule("a number", function(value)
      return type(value) == "number"
   end)(0),
   padding_side = check.one_of({ "right", "left" }, "right"),
   multiple_of = check.count(1),
   dtype = check.string(),
}

local SEQUENCES = check.rule("a list of tensors or of lists of numbers, with at least one", function(value)
   return check.is_list_of(value, function(item)
      return handles.is_tensor(item) or check.is_plain(item)
   end) and #value > 0
end)()

---@param sequence grain.Tensor|number[]
---@param position integer
---@param dtype? string
---@return grain.Tensor
local function as_tensor(sequence, position, dtype)
   if handles.is_tensor(sequence) then
      if sequence.ndim == 0 then
         errors.raise("pad_sequence: sequence %d is a scalar, which has no length", position)
      end
      return dtype and sequence:to(dtype) or sequence
   end
   local ok, x = pcall(tables.to_tensor, sequence, dtype or "float64")
   if not ok then
      errors.raise("pad_sequence: sequence %d: %s", position, (errors.reason(x):gsub("^tensor: ", "")))
   elseif not dtype and not (x:floor():eq(x) * x:abs():lt(2 ^ 63)):all():item() then
      errors.raise("pad_sequence: sequence %d is not all whole numbers, so give a 'dtype'", position)
   end
   return dtype and x or x:to("int64")
end

--- What all the sequences must have in common.
---@param x grain.Tensor
---@return string
local function form_of(x)
   return ("%s of shape %s on %s"):format(x.dtype, table.concat({ "L", unpack(x.shape, 2) }, "x"), x.device)
end

--- Pads each row with the start of `filler`, which is as long as the result's rows, and stacks them.
---@param rows grain.Tensor[]
---@param filler grain.Tensor
---@param side string
---@return grain.Tensor
local function join(rows, filler, side)
   local pieces, length = {}, filler:size(1)
   for i, row in ipairs(rows) do
      local padding = filler:narrow(1, 1, length - row:size(1))
      pieces[2 * i - 1], pieces[2 * i] = side == "left" and padding or row, side == "left" and row or padding
   end
   return (ops.cat(pieces, 1):reshape({ #rows, unpack(filler.shape) }))
end

--- Stacks sequences into batch × length × ..., padded along their first axis to the longest. Also returns a
--- bool mask of batch × length, which is false at the padding. `multiple_of` rounds the length up. Lists of
--- numbers become int64, unless there is a `dtype`.
---@param sequences (grain.Tensor|number[])[]
---@param options? table padding_value, padding_side, multiple_of, dtype
---@return grain.Tensor batch, grain.Tensor mask
local function pad_sequence(sequences, options)
   check.argument("pad_sequence", "sequences", sequences, SEQUENCES)
   local given, rows, longest = check.options("pad_sequence", options, OPTIONS), {}, 0
   for i, sequence in ipairs(sequences) do
      rows[i] = as_tensor(sequence, i, given.dtype)
      longest = math.max(longest, rows[i]:size(1))
      if form_of(rows[i]) ~= form_of(rows[1]) then
         local message = "pad_sequence: sequence %d is %s, but the first is %s; only the lengths may differ"
         errors.raise(message, i, form_of(rows[i]), form_of(rows[1]))
      end
   end
   local length, first = math.ceil(longest / given.multiple_of) * given.multiple_of, rows[1]
   if not first.dtype:find("float") and given.padding_value % 1 ~= 0 then
      errors.raise("pad_sequence: %s cannot hold the padding_value %s", first.dtype, given.padding_value)
   end
   local like, flag =
      { dtype = first.dtype, device = first.device }, { dtype = "bool", device = first.device }
   local filler = ops.full({ length, unpack(first.shape, 2) }, given.padding_value, like)
   local real, flags = ops.ones(length, flag), {}
   for i, row in ipairs(rows) do
      flags[i] = real:narrow(1, 1, row:size(1))
   end
   return join(rows, filler, given.padding_side), join(flags, ops.zeros(length, flag), given.padding_side)
end

return { pad_sequence = pad_sequence }
