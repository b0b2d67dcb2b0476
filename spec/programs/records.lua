-- The programs that generate.py prints, and comparing tensors with the results recorded in them.

local ffi = require "ffi"
local grain = require "grain"
local native = require "grain.ffi.native"
local tables = require "grain.tensor.tables"

local abs = math.abs

local records = {}

-- Below these, numbers are denormal and lose their relative accuracy.
local SMALLEST = { float16 = 2 ^ -23, bfloat16 = 2 ^ -125, float32 = 2 ^ -125, float64 = 2 ^ -1021 }

--- Iterates over the programs in a file. Each has its `numbers`, which count from 0.
function records.programs(file)
   return function()
      local line = file:read("*l")
      if line then
         local program = assert(loadstring("return " .. line))()
         local bytes = program.count > 0 and file:read(8 * program.count) or ""
         assert(#bytes == 8 * program.count, "the programs are cut short")
         program.numbers = ffi.new("double[?]", program.count)
         ffi.copy(program.numbers, bytes, #bytes)
         return program
      end
   end
end

--- A record's values as a new tensor.
function records.tensor(program, record)
   local count = tables.count(record.shape)
   return native.from_values(record.shape, count, record.dtype, function(values)
      ffi.copy(values, program.numbers + record.values, 8 * count)
   end)
end

local function same(a, b)
   return a == b or (a ~= a and b ~= b)
end

--- Whether a value is within the record's rounding of the judge's, beyond twice PyTorch's own error.
local function near(record, value, theirs, exact)
   local slack = record.relative * abs(exact) + record.absolute + SMALLEST[record.dtype]
   local their_error = abs(theirs - exact) < math.huge and abs(theirs - exact) or 0
   return same(value, exact) or (slack < math.huge and abs(value - exact) <= slack + 2 * their_error)
end

--- How a tensor differs from its record, if it does; then whether all its values are the same.
--- `excused(ours, theirs)` may pass an element.
function records.difference(program, record, x, excused)
   local wanted = tables.shape_text(record.shape) .. " " .. record.dtype
   local found = tables.shape_text(x.shape) .. " " .. x.dtype
   if found ~= wanted then
      return ("%s is %s, but in PyTorch %s"):format(record.name, found, wanted)
   end
   local values, identical = native.values(x), true
   local theirs, exact = program.numbers + record.values, program.numbers + (record.judge or record.values)
   for i = 0, x:numel() - 1 do
      local ours = values[i]
      identical = identical and same(ours, theirs[i]) and (ours ~= 0 or 1 / ours == 1 / theirs[i])
      local agrees = same(ours, theirs[i]) or (record.relative and near(record, ours, theirs[i], exact[i]))
      if not (agrees or excused and excused(ours, theirs[i])) then
         local text = "element %d of %s (%s) is %.9g, but in PyTorch %.9g (in float64, %.9g)"
         return text:format(i + 1, record.name, found, ours, theirs[i], exact[i])
      end
   end
   return nil, identical
end

local WORDS = { float16 = "int16_t *", bfloat16 = "int16_t *", float32 = "int32_t *", float64 = "int64_t *" }

local function address(x)
   return ffi.cast(WORDS[x.dtype], ffi.cast("uintptr_t", native.first_element(x)))
end

--- Gives x the record's values. This goes behind the back of autograd, which would call it a change.
function records.adopt(program, record, x)
   local source, shape, target, strides = records.tensor(program, record), x.shape, address(x), {}
   local from, used = address(source), 0
   for axis, size in ipairs(shape) do
      strides[axis] = size > 1 and address(grain.no_grad(grain.narrow, x, axis, 2, 1)) - target or 0
   end
   local function fill(axis, to)
      if not shape[axis] then
         to[0], used = from[used], used + 1
         return
      end
      for i = 0, shape[axis] - 1 do
         fill(axis + 1, to + i * strides[axis])
      end
   end
   fill(1, target)
   return source -- which must live until here
end

return records
