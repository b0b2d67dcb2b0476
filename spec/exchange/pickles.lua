-- Files of torch.save's older format, put together by hand.

local support = require "spec.exchange.support"

local pickles = {}

function pickles.text(text)
   return "X" .. support.bytes(#text, 4) .. text
end

function pickles.integer(number)
   return "\138\8" .. support.bytes(number, 8)
end

local function tuple(numbers)
   local items = {}
   for i, number in ipairs(numbers) do
      items[i] = pickles.integer(number)
   end
   return "(" .. table.concat(items) .. "t"
end

--- The opcodes for a view of the file's one storage, which has `length` bytes.
function pickles.tensor(length, first, shape, strides)
   local id = pickles.text("storage") .. "ctorch\nByteStorage\n" .. pickles.text("0") .. pickles.text("cpu")
   return ("ctorch._utils\n_rebuild_tensor_v2\n((%s%sNtQ%s%s%stR"):format(
      id,
      pickles.integer(length),
      pickles.integer(first),
      tuple(shape),
      tuple(strides)
   )
end

--- A file whose value is what the opcodes give, with one storage if there are `elements`.
function pickles.file(opcodes, elements)
   local head = "\128\2\138\10\108\252\156\70\249\32\106\168\80\25.\128\2M\233\3.\128\2}."
   local tail = elements and "]" .. pickles.text("0") .. "a." .. support.bytes(#elements, 8) .. elements
      or "]."
   return head .. "\128\2" .. opcodes .. ".\128\2" .. tail
end

return pickles
