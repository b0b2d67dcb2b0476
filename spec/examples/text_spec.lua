local system = require "spec.support.system"

local WORDS = { "grain", "wheat", "barley", "oats", "rye", "millet" }

--- Words in a scrambled order, so that only the first letter of each is hard to predict.
local function write_text()
   local words, seed = {}, 1
   for i = 1, 1500 do
      seed = seed * 16807 % 2147483647
      words[i] = WORDS[seed % #WORDS + 1]
   end
   return system.write(system.folder() .. "/words.txt", table.concat(words, " "))
end

for name, steps in pairs({ char_lstm = 24, gpt = 60 }) do
   describe(("examples/%s.lua"):format(name), function()
      it("learns to spell, and prints a sample", function()
         local output, status = system.run(("luajit examples/%s.lua %s %d"):format(name, write_text(), steps))
         assert.equal(0, status, output)
         local first = tonumber(output:match("validation loss ([%d.]+)"))
         local last = tonumber(output:match(".*validation loss ([%d.]+)"))
         assert.is_true(last < first and last < 0.6, output)
         local sample, spelt = output:match("sample:\n(.*)"), 0
         for _, word in ipairs(WORDS) do
            spelt = spelt + select(2, sample:gsub("%f[%a]" .. word .. "%f[%A]", ""))
         end
         assert.is_true(spelt > 30, output)
      end)

      it("says how to use it", function()
         local output, status = system.run(("luajit examples/%s.lua"):format(name))
         assert.matches("FILE [STEPS]", output, 1, true)
         assert.equal(2, status)
      end)
   end)
end
