-- One of every kind of value that a file can hold, and the comparison of two such values.

local assert = require "luassert"
local entries = require "grain.core.entries"
local grain = require "grain"

local values = {}

values.DTYPES =
   { "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64" }

--- spec/io/format1.h5 holds this, with `model = values.model()`.
function values.assorted()
   local tensors = { long = grain.arange(300), scalar = grain.tensor(7), empty = grain.zeros(0, 3) }
   for _, dtype in ipairs(values.DTYPES) do
      tensors[dtype] = (grain.arange(6):view(2, 3) * 1.5):to(dtype)
   end
   return {
      tensors = tensors,
      epoch = 3,
      flags = { true, false },
      done = false,
      title = "héllo",
      binary = "\0\255\0",
      words = { "a", "", "bcd" },
      losses = { 0.1, -1 / 0 },
      mixed = { 1, "two", {} },
      keys = { ["a/b"] = 1, [".c"] = 2, ["1"] = 3, [1] = 4, [-0.5] = 5, [true] = 6, [""] = 7, ["%2F"] = 8 },
   }
end

function values.model()
   local model = grain.Chain()
   model.fc1 = grain.chain.Linear(2, 3)
   model:set_flat_parameters(grain.arange(9) / 4)
   return model
end

--- A value with each tensor as its dtype, shape and elements, for `assert.same`.
local function spelt_out(value)
   if grain.is_tensor(value) then
      return { dtype = value.dtype, shape = value.shape, elements = value:totable() }
   elseif type(value) ~= "table" then
      return value
   end
   local copy = {}
   for key, item in entries(value) do
      copy[key] = spelt_out(item)
   end
   return copy
end

function values.assert_same(expected, found)
   assert.same(spelt_out(expected), spelt_out(found))
end

return values
