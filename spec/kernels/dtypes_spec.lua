-- Values at the ends of each dtype's range, through the kernels that convert, fill and compare them.

local grain = require "grain"

local INF = math.huge

--- The least and the largest whole number up to which each dtype skips none, within a double's reach.
local WHOLES = {
   { "uint8", 0, 255 },
   { "int8", -128, 127 },
   { "int16", -2 ^ 15, 2 ^ 15 - 1 },
   { "int32", -2 ^ 31, 2 ^ 31 - 1 },
   { "int64", 1 - 2 ^ 53, 2 ^ 53 - 1 },
   { "float16", -2047, 2047 },
   { "bfloat16", -255, 255 },
   { "float32", 1 - 2 ^ 24, 2 ^ 24 - 1 },
   { "float64", 1 - 2 ^ 53, 2 ^ 53 - 1 },
}

--- Columns of these values, long enough for whole vectors and a tail.
local function columns(values, dtype)
   local rows = {}
   for i = 1, 19 do
      rows[i] = values
   end
   return grain.tensor(rows, { dtype = dtype }), rows
end

describe("#kernels", function()
   it("a conversion keeps every whole number that both dtypes hold, dense or strided", function()
      for _, from in ipairs(WHOLES) do
         for _, to in ipairs(WHOLES) do
            local low, high = math.max(from[2], to[2]), math.min(from[3], to[3])
            local x, values = columns({ low, high, low + 1, high - 1 }, from[1])
            assert.same(values, x:to(to[1]):totable())
            assert.same(values, grain.zeros({ 4, 19 }, { dtype = to[1] }):t():copy_(x):totable())
            assert.equal(high, grain.zeros({ 19 }, { dtype = to[1] }):copy_(x[{ 1, 2 }]):item(-1))
         end
      end
   end)

   it("float32 converts to int64 on either side of each power of two, whatever lies beside it", function()
      for power = 23, 62 do
         for _, value in ipairs({ 2 ^ power, 2 ^ power - 2 ^ (power - 23), -2 ^ power }) do
            local x, values = columns({ 1, value }, "float32")
            assert.same(values, x:to("int64"):totable())
         end
      end
   end)

   it("a fill keeps every bit of its value, such as the sign of zero, in rows of any length", function()
      for _, dtype in ipairs({ "float16", "bfloat16", "float32", "float64" }) do
         for _, width in ipairs({ 3, 40, 1100 }) do
            for _, value in ipairs({ -1 / INF, 0, 2, -INF }) do
               local x = grain.ones({ 2, width + 1 }, { dtype = dtype }):narrow(2, 1, width):fill_(value)
               assert.is_true(x:reciprocal():eq(1 / value):all():item())
            end
         end
      end
   end)

   it("an extreme may be the end of its dtype's range", function()
      for _, range in ipairs(WHOLES) do
         local is_float = range[1]:find("float")
         for _, value in ipairs({ is_float and -INF or range[2], is_float and INF or range[3] }) do
            local x = columns({ value, value }, range[1])
            assert.close({ value, value, 0, 0 }, { x:max(), x:min(), x:argmax(), x:argmin() }, 0)
            assert.close({ value, value, value, value }, { x:max(1), x:min(1) }, 0)
         end
      end
   end)
end)
