-- An approximate hash of a batch or a result: a few numbers that rounding errors hardly change.
--
-- A tensor is cut into blocks. Each block gives its norm, and its dot product with a fixed vector of mixed
-- signs, which also detects a change of order. Rounding moves either by about the norm times the relative
-- error, so tolerances are relative to the norm.

local check = require "grain.core.check"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local approx_hash = {}

--- A tensor beyond these limits is sampled at evenly spaced blocks.
local MOST_BLOCKS, LONGEST_BLOCK, SHORTEST_BLOCK = 64, 2 ^ 18, 2 ^ 10
local DEEPEST = 20

---@class grain.ApproxHash
---@field form string a checksum of the shapes, the strings and the booleans
---@field blocks grain.Tensor a dot product and a norm for each block

---@param x grain.Tensor a float64 vector
---@return number dot_product, number norm
local function hash_block(x)
   -- NaNs and infinities are replaced by arbitrary finite values.
   x = ops.where(x:isfinite(), x, ops.where(x:isnan(), 0.77, x:sign() * 1.31))
   local weights = (ops.arange(x:numel(), { dtype = "float64" }) * 2.399963 + 1):sin()
   return (x * weights):sum():item(), x:norm():item()
end

---@param x grain.Tensor
---@param visit fun(block: grain.Tensor)
local function each_block(x, visit)
   x = x.ndim > 0 and x:detach() or x:detach():reshape(1)
   local rows, row = x:size(1), x:numel() / x:size(1)
   if rows == 1 and x.ndim > 1 then
      return each_block(x[1], visit)
   end
   local spacing = math.max(math.ceil(rows / MOST_BLOCKS), math.ceil(SHORTEST_BLOCK / row))
   for first = 1, x:numel() > 0 and rows or 0, spacing do
      local count = math.min(spacing, rows - first + 1, math.ceil(LONGEST_BLOCK / row))
      local block = x:narrow(1, first, count):flatten()
      visit(block:narrow(1, 1, math.min(block:numel(), LONGEST_BLOCK)):to("cpu"):to("float64"))
   end
end

---@param sum number
---@param text string
---@return number
local function checksum(sum, text)
   for i = 1, #text do
      sum = (sum * 257 + text:byte(i)) % (2 ^ 31 - 1)
   end
   return sum
end

--- Hashes tensors, numbers, strings and plain tables of those. Other objects are ignored.
---@param value any
---@return grain.ApproxHash
function approx_hash.of(value)
   local sum, blocks = 0, {}
   local function add_block(block)
      blocks[#blocks + 1] = { hash_block(block) }
   end
   local function add(item, depth)
      if handles.is_tensor(item) then
         sum = checksum(sum, tables.shape_text(item.shape))
         each_block(item, add_block)
      elseif type(item) == "number" then
         add_block(tables.to_tensor({ item }, "float64"))
      elseif check.is_plain(item) and depth < DEEPEST then
         for _, keys in ipairs({ false, check.names(item) }) do
            for i = 1, #(keys or item) do
               add(item[keys and keys[i] or i], depth + 1)
            end
         end
      elseif type(item) == "string" or type(item) == "boolean" then
         sum = checksum(sum, tostring(item))
      end
   end
   add(value, 0)
   return {
      form = ("%d"):format(sum),
      blocks = tables.to_tensor(blocks, "float64"):reshape(#blocks, 2):keep(),
   }
end

---@param stored grain.StateReader
---@param key string
---@return grain.ApproxHash?
function approx_hash.read(stored, key)
   local part = stored:has(key) and stored:part(key)
   return part
         and { form = part:value("form", check.string()), blocks = part:value("blocks", check.tensor()) }
      or nil
end

--- Whether two hashes are of the same values, within a relative tolerance.
---@param a grain.ApproxHash
---@param b grain.ApproxHash
---@param tolerance number
---@param least? number a lower bound on the norms
---@return boolean
function approx_hash.close(a, b, tolerance, least)
   if a.form ~= b.form or tables.shape_text(a.blocks.shape) ~= tables.shape_text(b.blocks.shape) then
      return false
   end
   local allowed = a.blocks:narrow(2, 2, 1):clamp(least or 0) * tolerance
   return (a.blocks - b.blocks):abs():le(allowed):all():item()
end

return approx_hash
