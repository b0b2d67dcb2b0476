local grain = require "grain"
local printing = require "grain.core.printing"
local text = require "grain.plot.text"

describe("the width of text", function()
   it("is the columns that a terminal gives it", function()
      local widths = {}
      for i, sample in ipairs({
         "é×a",
         "猫",
         "고양이",
         "ネコ",
         "ﾈｺ",
         "Ａ",
         "🐈",
         "e\204\129",
         "\27[1m⠒\27[0m",
      }) do
         widths[i] = printing.width(sample)
      end
      assert.same({ 3, 2, 6, 4, 2, 2, 2, 1, 1 }, widths)
   end)

   it("lines up a table, and bounds a label", function()
      local labels = grain.tensor({ 0, 1 }, { dtype = "int64" })
      local matrix = grain.metrics.confusion_matrix(labels, labels, { names = { "猫", "dog" } })
      local expected = {
         "true \\ predicted  猫  dog",
         "              猫   1    0",
         "             dog   0    1",
      }
      assert.equal(table.concat(expected, "\n"), tostring(matrix))
      assert.equal("日本… ", text.fit("日本語の本", 6, 0))
   end)
end)
