-- The kinds of data set behind one interface: a list of tensors, a list of samples with a function that
-- collates them, or an object with these methods.
--
--   size()           the number of samples
--   get(i)           the fields of one sample; i counts from 1
--   batch(indices)   in place of `get`: the fields of a whole batch, for a list of such positions
--   ahead(indices)   optional: is told the next batch, just after the one before it is made. It is
--                    only a hint: an epoch's first batch is not announced, and an epoch may be abandoned.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local exact_integers = require "grain.data.exact_integers"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"
local scopes = require "grain.tensor.scope"
local tables = require "grain.tensor.tables"

local is_tensor = handles.is_tensor

---@class grain.Samples
---@field size fun(): integer
---@field batch fun(indices: grain.Tensor): any[] one entry for each field; indices count from 0
---@field sample? fun(i: integer): any one sample, as `collate` gets it; i counts from 1
---@field ahead? fun(indices: grain.Tensor)
---@field tensors? grain.Tensor[] all of it, if it is in memory
---@field checksums fun(): number[] a few numbers that identify the data; none if they would be costly

local CHECKED_SAMPLES = 16

--- The sums of the magnitudes in some samples, evenly spread.
---@param tensors grain.Tensor[]
---@return number[]
local function checksums_of(tensors)
   local checksums, count = {}, tensors[1]:size(1)
   for _, x in ipairs(tensors) do
      for i = 1, count, math.max(1, math.floor(count / CHECKED_SAMPLES)) do
         checksums[#checksums + 1] = x:detach():narrow(1, i, 1):to("float64"):abs():sum():item()
      end
   end
   return checksums
end

---@param who string
---@param tensors grain.Tensor[]
---@return grain.Samples
local function from_tensors(who, tensors)
   tensors = check.merge(tensors)
   scopes.holders[tensors] = true
   for i, x in ipairs(tensors) do
      if x.ndim == 0 or x:size(1) ~= tensors[1]:size(1) then
         errors.raise(
            "%s: the tensors need a first axis of one size, but tensor %d has shape %s and the first %s"
               .. " (if they are samples, give a loader 'collate')",
            who,
            i,
            tables.shape_text(x.shape),
            tables.shape_text(tensors[1].shape)
         )
      end
   end
   return {
      tensors = tensors,
      sample = function(i)
         local fields = {}
         for field, x in ipairs(tensors) do
            fields[field] = x[i]
         end
         return fields[2] and fields or fields[1]
      end,
      size = function()
         return tensors[1]:size(1)
      end,
      batch = function(indices)
         local fields = {}
         for i, x in ipairs(tensors) do
            fields[i] = ops.index_select(x, 1, indices:to(x.device))
         end
         return fields
      end,
      checksums = function()
         return (checksums_of(tensors))
      end,
   }
end
jit.off(from_tensors, true) -- a JIT trace would keep its closures alive, and so the data set

--- What a field of a sample is, in enough detail to tell whether two can be stacked.
---@param value any
---@return string
local function form_of(value)
   if is_tensor(value) then
      return "a tensor of shape " .. tables.shape_text(value.shape)
   end
   return check.is_plain(value) and "a table" or "a " .. type(value)
end

--- Whether `value` is a number or a boolean, or lists whose first element is.
---@param value any
---@return boolean
local function is_numeric(value)
   local seen = {}
   while check.is_plain(value) and not seen[value] do
      seen[value], value = true, value[1]
   end
   return type(value) == "number" or type(value) == "boolean"
end

--- Stacks samples. Mixed dtypes are promoted, so it raises if that would round an integer.
---@param who string
---@param field integer
---@param values grain.Tensor[]
---@param positions integer[]
---@return grain.Tensor
local function stack_exactly(who, field, values, positions)
   local batch = ops.stack(values, 1)
   local dtype = batch.dtype
   for row, x in ipairs(dtype:find("float") and values or {}) do
      if x.dtype:find("int") and x:to(dtype):to(x.dtype):ne(x):any():item() then
         local message = "%s: field %d of get(%d) is %s, which the %s of other samples would round"
         errors.raise(message, who, field, positions[row], x.dtype, dtype)
      end
   end
   return batch
end

--- Numbers and lists of them become float32, which also serves for labels, unless that would round a whole
--- number. Anything else stays a list.
---@param values any[]
---@return any
local function collate_field(values)
   if not is_numeric(values[1]) then
      return values
   end
   local batch = tables.to_tensor(values) -- which checks the lists' shape
   return exact_integers.need_float64(values) and tables.to_tensor(values, "float64") or batch
end

--- A sample is several results of `get`, or one list that holds a tensor or values of different types.
---@param ... any
---@return any[]
local function fields_of(...)
   local first = ...
   for _, field in ipairs(select("#", ...) == 1 and check.is_plain(first) and first or {}) do
      if is_tensor(field) or type(field) ~= type(first[1]) then
         return first
      end
   end
   return { ... }
end

---@param who string
---@param dataset table
---@param positions integer[]
---@return any[]
local function from_samples(who, dataset, positions)
   local columns, forms = {}, {}
   for row, position in ipairs(positions) do
      local sample = fields_of(dataset:get(position))
      if #sample == 0 or (row > 1 and #sample ~= #columns) then
         errors.raise(
            "%s: get(%d) returned %d values, but every sample needs the same number, at least 1",
            who,
            position,
            #sample
         )
      end
      for i = 1, #sample do
         local form = form_of(sample[i])
         columns[i], forms[i] = columns[i] or {}, forms[i] or form
         if form ~= forms[i] then
            errors.raise(
               "%s: field %d of get(%d) is %s, but that of get(%d) is %s",
               who,
               i,
               position,
               form,
               positions[1],
               forms[i]
            )
         end
         columns[i][row] = sample[i]
      end
   end
   for i, column in ipairs(columns) do
      columns[i] = is_tensor(column[1]) and stack_exactly(who, i, column, positions) or collate_field(column)
   end
   return columns
end

---@param who string
---@param dataset table
---@param positions integer[]
---@return any[]
local function whole_batch(who, dataset, positions)
   local count = #positions
   local fields = check.merge(fields_of(dataset:batch(positions)))
   if fields[1] == nil then
      errors.raise("%s: the data set's batch() returned nothing", who)
   end
   for i, field in ipairs(fields) do
      if is_tensor(field) and field.shape[1] ~= count then
         errors.raise("%s: field %d of batch() is %s, for %d samples", who, i, form_of(field), count)
      end
   end
   return fields
end

--- Several results of `get` make a list.
---@param who string
---@param dataset table
---@param position integer
---@return any
local function sample_at(who, dataset, position)
   local values = { dataset:get(position) }
   if values[1] == nil then
      errors.raise("%s: get(%d) returned nothing", who, position)
   end
   return values[2] == nil and values[1] or values
end

---@param who string
---@param dataset table
---@param positions integer[]
---@param collate any a function
---@return any[]
local function collated(who, dataset, positions, collate)
   local samples = {}
   for row, position in ipairs(positions) do
      samples[row] = sample_at(who, dataset, position)
   end
   local fields = { collate(samples) }
   for i = 1, math.max(table.maxn(fields), 1) do
      check.argument(who, ("result %d of collate"):format(i), fields[i], check.any())
   end
   return fields
end

---@param who string
---@param dataset table
---@param collate? function
---@return grain.Samples
local function from_object(who, dataset, collate)
   local has_get = check.is_callable(dataset.get)
   local gather = collate and collated or check.is_callable(dataset.batch) and whole_batch or from_samples
   if collate and not has_get then
      errors.raise("%s: 'collate' takes single samples, but this data set has no get(i)", who)
   end
   return {
      size = function()
         return check.argument(who, "the data set's size()", dataset:size(), check.whole())
      end,
      batch = function(indices)
         return (gather(who, dataset, (indices + 1):totable(), collate))
      end,
      sample = has_get and function(i)
         return (sample_at(who, dataset, i))
      end or nil,
      ahead = check.is_callable(dataset.ahead) and function(indices)
         dataset:ahead((indices + 1):totable())
      end or nil,
      checksums = function()
         local meta = getmetatable(dataset)
         local chosen = type(meta) == "table" and rawget(meta, "__chosen") -- by `split`
         return chosen and table.move(chosen, 1, CHECKED_SAMPLES, 1, {}) or {}
      end,
   }
end
jit.off(from_object, true) -- likewise

--- A list of samples as an object.
local List = {}
List.__index = List

function List:size()
   return #self.samples
end

function List:get(i)
   return self.samples[i]
end

---@param who string
---@param dataset any
---@param collate? function with which a list is one of samples, even if they are tensors
---@return grain.Samples
return function(who, dataset, collate)
   if collate and check.is_list(dataset) then
      local list = setmetatable({ samples = check.merge(dataset) }, List)
      return from_object(who, list, collate)
   elseif check.is_list_of(dataset, is_tensor) and #dataset > 0 then
      return from_tensors(who, dataset)
   elseif check.is_list(dataset) and #dataset > 0 then
      errors.raise("%s: a data set is a list of tensors; for a list of samples, give 'collate'", who)
   elseif
      type(dataset) ~= "table"
      or not check.is_callable(dataset.size)
      or not (check.is_callable(dataset.get) or check.is_callable(dataset.batch))
   then
      errors.raise(
         "%s: a data set is a list of tensors, or has size() and get(i) or batch(indices); but got %s",
         who,
         errors.describe(dataset)
      )
   end
   return from_object(who, dataset, collate)
end
