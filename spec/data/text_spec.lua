local grain = require "grain"
local system = require "spec.support.system"

local path = system.folder() .. "/text.txt"

local function read(bytes, options)
   return (grain.data.read_text(system.write(path, bytes), options))
end

describe("read_text", function()
   it("decodes what a byte-order mark or the option declares, and otherwise UTF-8", function()
      for _, bytes in ipairs({
         "é\r\n",
         "\239\187\191é\r\n",
         "\255\254\233\0\r\0\n\0",
         "\254\255\0\233\0\r\0\n",
      }) do
         assert.equal("é\r\n", read(bytes))
      end
      assert.equal("ň", read("\242", { encoding = "ISO-8859-2" }))
      assert.equal("ש", read("\249", { encoding = "WINDOWS-1255" }))
      assert.equal("", read(""))
      assert.equal("<html>", read("<html>"))
   end)

   it("names the line and the option for bytes that do not decode", function()
      assert.raises(
         "line 3 is not UTF-8 text (byte 0xE9); name its encoding with the option",
         read,
         "a\r\né\rcaf\233"
      )
      assert.raises("line 1 is not UTF-8 text", read, "\237\160\128")
      assert.raises("line 2 holds a zero byte", read, "a\nb\0c")
      assert.raises("the name of an encoding", read, "\255", { encoding = "UTF-8//IGNORE" })
      assert.raises("No such file", grain.data.read_text, path .. ".absent")
   end)
end)

describe("a data set's whole numbers", function()
   local function batch(...)
      local samples = { ... }
      local dataset = {
         size = function()
            return #samples
         end,
         get = function(_, i)
            return samples[i]
         end,
      }
      return (grain.data.loader(dataset, { batch_size = #samples }):batches()())
   end

   it("make a batch float64 where float32 would round them", function()
      assert.same({ 1, -16777217 }, batch(1, -16777217):totable())
      assert.same({ { 0.5, 2 ^ 53 - 1 } }, batch({ 0.5, 2 ^ 53 - 1 }):totable())
      assert.equal("float64", batch(2 ^ 24 + 1).dtype)
      assert.equal("float32", batch(0.1, 2 ^ 24 + 2, 2 ^ 24 + 0.5, -1e30, 1 / 0, 0 / 0).dtype)
   end)

   it("do not become true after a boolean", function()
      assert.raises("expected true or false", batch, { { true, 5 }, 1 })
   end)

   it("are not rounded by stacking them with floats", function()
      local function whole(number)
         return grain.tensor({ number }, { dtype = "int64" })
      end
      assert.raises("field 1 of get(2) is int64, which the float32", batch, grain.ones(1), whole(2 ^ 24 + 1))
      assert.same({ { 1 }, { 7 } }, batch(grain.ones(1), whole(7)):totable())
   end)
end)
