-- The Lua half of scripts/compare-tokenizers: holds grain to the cases that compare.py prints.

local grain = require "grain"
local json = require "grain.text.json"
local support = require "spec.text.support"

local SHOWN = 2

local tokenizer, tally
local tallies = {}
for line in io.lines() do
   local record = json.parse("compare", line)
   if record.name then
      tokenizer = record.base and support.variant(record.base, record.changes)
         or grain.models.tokenizer(record.name)
      tally = { name = record.name, cases = 0, differences = 0 }
      tallies[#tallies + 1] = tally
   else
      local difference = support.difference(tokenizer, record)
      tally.cases, tally.differences = tally.cases + 1, tally.differences + (difference and 1 or 0)
      if difference and tally.differences <= SHOWN then
         print(tally.name .. ": " .. difference)
      end
   end
end

local agrees = #tallies > 0
for _, row in ipairs(tallies) do
   print(("%5d of %5d differ   %s"):format(row.differences, row.cases, row.name))
   agrees = agrees and row.differences == 0
end
os.exit(agrees and 0 or 1)
