-- The op table: its vocabulary, and the cases that each row gives.
--
-- A file in spec/ops/rows/ returns a list of rows. A row is an op's name and its arguments, with:
--
--   torch      the same thing in PyTorch, a Python expression; the tensors are a, b, c, ... in order
--   call       a function to run on the arguments, in place of the op
--   skip       { [variant] = "reason" }, where grain differs from PyTorch on purpose; the variants
--              are scalar, empty, integer, bool, half, gradient, differences and second (the
--              differences of the gradient)
--   any_device for an op of grain.linalg that needs no factorisation, and so runs on a GPU too
--   elsewhere  in place of all that: the spec that covers an op with no fixed result
--
-- After changing a row, run scripts/expected-values to have PyTorch compute its results.

local system = require "spec.support.system"

local rows = {}

local Input = {}
Input.__index = Input

--- Floats of a shape. They are multiples of 1/64, which every floating dtype holds exactly.
function rows.T(...)
   return setmetatable({ kind = "float", shape = { ... }, low = -2, high = 2 }, Input)
end

--- Int64 indices below `count`.
function rows.I(count, ...)
   return setmetatable({ kind = "index", shape = { ... }, count = count }, Input)
end

function rows.B(...)
   return setmetatable({ kind = "mask", shape = { ... } }, Input)
end

function Input:within(low, high)
   self.low, self.high = low, high
   return self
end

--- Uses exactly these values, row-major, in the float variant.
function Input:holding(...)
   self.values = { ... }
   return self
end

--- Takes no gradient.
function Input:constant()
   self.is_constant = true
   return self
end

--- A row's arguments, with `replace(input, number)` in place of each input.
function rows.arguments(row, replace)
   local count = 0
   local function fill(value)
      if getmetatable(value) == Input then
         count = count + 1
         return replace(value, count)
      elseif type(value) ~= "table" then
         return value
      end
      local copy = {}
      for _, key in ipairs(require("grain.core.check").names(value)) do
         copy[key] = fill(value[key])
      end
      for i = 1, table.maxn(value) do
         copy[i] = fill(value[i])
      end
      return copy
   end
   local arguments = {}
   for i = 2, table.maxn(row) do
      arguments[i - 1] = fill(row[i])
   end
   return arguments
end

local function hash(text)
   local value = 7
   for i = 1, #text do
      value = (value * 131 + text:byte(i)) % 2147483647
   end
   return value
end

--- Deals from a shuffled pack of the allowed values, so that a small input has no ties.
local function values_for(input, count, variant, seed)
   local pack, values = {}, {}
   if input.kind == "float" and variant ~= "integer" and variant ~= "bool" then
      for level = 2 * math.ceil(input.low * 32) + 1, input.high * 64, 2 do
         pack[#pack + 1] = level / 64
      end
   else
      local first = input.kind == "float" and variant == "integer" and 1 or 0
      for value = first, (input.count or (first == 1 and 4 or 2)) - 1 do
         pack[#pack + 1] = value
      end
   end
   for i = 1, count do
      local place = (i - 1) % #pack + 1
      seed = seed * 16807 % 2147483647
      local other = place + seed % (#pack - place + 1)
      pack[place], pack[other] = pack[other], pack[place]
      values[i] = pack[place]
   end
   return values
end

--- The inputs of a row in one variant: "float", "scalar", "empty", "integer" or "bool".
function rows.case(row, variant)
   local case, batch, text = { torch = row.torch, variant = variant, inputs = {} }, nil, { row.torch }
   rows.arguments(row, function(input, number)
      local shape, count = variant == "scalar" and {} or { unpack(input.shape) }, 1
      batch = batch or shape[1]
      shape[1] = variant == "empty" and shape[1] == batch and batch and 0 or shape[1]
      for _, size in ipairs(shape) do
         count = count * size
      end
      local fixed = input.values and #input.values == count and (variant == "float" or input.kind ~= "float")
      local values = fixed and input.values or values_for(input, count, variant, hash(row[1] .. number) + 1)
      local varies = input.kind == "float" and variant ~= "integer" and variant ~= "bool"
      case.inputs[number] =
         { kind = input.kind, shape = shape, values = values, grad = varies and not input.is_constant }
      text[#text + 1] = table.concat(shape, "x") .. ":" .. table.concat(values, ",")
   end)
   case.key = ("%s %s %x"):format(row[1], variant, hash(table.concat(text, " ")))
   return case
end

rows.VARIANTS = { "float", "scalar", "empty", "integer", "bool" }

--- Iterates over the names of the files of rows, and their rows.
function rows.families()
   local files, i = system.list("spec/ops/rows"), 0
   return function()
      i = i + 1
      if files[i] then
         return (files[i]:gsub("%.lua$", "")), dofile("spec/ops/rows/" .. files[i])
      end
   end
end

return rows
