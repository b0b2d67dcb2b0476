-- x[key] and x[key] = value.
--
-- A key is a position, a tensor (a mask, or indices from 0), or a list with an entry for each leading
-- axis. An entry is a position, {} for all, { first, last } or { first, last, step }, or a tensor.
-- Several tensors broadcast together, and pick one element each, as in NumPy.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local lazy_require = require "grain.core.lazy_require"
local next = require "grain.core.next"
local ops = require "grain.tensor.ops"

local is_tensor = handles.is_tensor

local subscript = {}

local NONE = {}

---@param value any
---@return boolean
local function is_number(value)
   return type(value) == "number" or invoke.is_size(value)
end

--- The ranges in the form of the `index` op, then the tensor entries, if any, and their axes among
--- those that the ranges leave.
---@param key any
---@return integer[] first, integer[] last, integer[] step, grain.Tensor[]? picks, integer[] axes
local function parse(key)
   local first, last, step, picks, axes, kept = {}, {}, {}, nil, NONE, 0
   if not check.is_plain(key) then
      key = { key }
   end
   for place = 1, math.max(table.maxn(key), next(key) and 1 or 0) do
      local entry, i = key[place], #step + 1
      if is_number(entry) then
         first[i], last[i], step[i] = entry, entry, 0
      elseif is_tensor(entry) then
         picks, axes = picks or {}, picks and axes or {}
         picks[#picks + 1], axes[#axes + 1] = entry, kept + 1
         -- A mask covers as many axes as it has. The axes after the last entry need no range.
         for axis = i, i + (entry.dtype == "bool" and place < #key and math.max(entry.ndim - 1, 0) or 0) do
            first[axis], last[axis], step[axis], kept = 1, -1, 1, kept + 1
         end
      elseif check.is_list_of(entry, is_number) and #entry <= 3 and entry[3] ~= 0 then
         first[i], last[i], step[i], kept = entry[1] or 1, entry[2] or entry[1] or -1, entry[3] or 1, kept + 1
      else
         errors.raise(
            "index: a subscript is a position, {} for all, { first, last }, { first, last, step } "
               .. "with a positive step, or a tensor; but got %s",
            errors.describe(entry)
         )
      end
   end
   return first, last, step, picks, axes
end

---@param x grain.Tensor
---@param key any
---@return grain.Tensor
function subscript.get(x, key)
   if is_tensor(key) or invoke.is_symbol(key) then
      return (ops.index_by(x, 1, key))
   end
   local first, last, step, picks, axes = parse(key)
   local part = ops.index(x, first, last, step)
   if picks and picks[2] then
      return (ops.index_by_all(part, axes, picks))
   end
   return picks and ops.index_by(part, axes[1], picks[1]) or part
end

---@param x grain.Tensor
---@param key any
---@param value any
function subscript.set(x, key, value)
   if check.is_plain(value) then
      value = lazy_require("grain.tensor.tables").to_tensor(value, x.dtype):to(x.device)
   end
   if is_tensor(key) then
      ops.assign_by(x, 1, key, value)
      return
   end
   local first, last, step, picks, axes = parse(key)
   if picks and picks[2] then
      value = ops.put_by_all(ops.index(x, first, last, step), axes, picks, value)
   elseif picks then
      local part = ops.index(x, first, last, step):clone()
      ops.assign_by(part, axes[1], picks[1], value)
      value = part
   end
   ops.assign(x, value, first, last, step)
end

return subscript
