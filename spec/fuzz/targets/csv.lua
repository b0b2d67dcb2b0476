-- CSV and its relatives. The first two bytes each choose some options, and the rest is the file.

local check = require "grain.core.check"
local grain = require "grain"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

local OPTIONS = {
   { separator = "," },
   { separator = " " },
   { separator = "\t" },
   { decimal = "," },
   { decimal = "." },
   { encoding = "UTF-16BE" },
   { encoding = "SHIFT_JIS" },
   { header = true },
   { header = false },
   { names = { "a", "a", "" } },
   { skip = 0 },
   { skip = 2 },
   { footer = 0 },
   { footer = 2 },
   { drop = { 3, 1, 3 } },
   { blank_rows = "missing" },
   { blank_rows = "skip" },
   { text = { "a", "column1" } },
   { numbers = { "a" } },
   { missing = { "", "1", "x" } },
   { usual_missing = false },
   { quotes = false },
   { quotes = true },
   { row_names = true },
   { encoding = "LATIN1" },
}

local TEXTS = {
   "town,a,count\nOrléans,1.5,3\nMalmö,-0.25,\n,1234.5,NA\nOslo,12,8\n",
   "Prices\r\n\r\na;b;\r\n1.234,5;x;\r\n-2,5e3;y;\r\nTotal;z;\r\n",
   '\239\187\191sep=|\n"a ""b"""|c\n"two\r\nlines"|007\n""|12345678901234567890\n',
   "# note\n 1  2.5 inf\n 3 1e-30 0.12345678901234567\n",
   "\t2019\t2020\t2021\nx\t1 000\t-\t#N/A\ny\t2'000\t3\t4\n\nnote\t\t\t\n",
   '"a" "b"\n"x" 1.1 2\n"y" 1.10 "NA"\n',
   "a\rcaf\233\r\rb\r",
   "\255\254a\0,\0b\0\n\0001\0,\0002\0",
}

local CELLS = mutations.words [[
   "" " 1,234 1.234 1.234.567 1,5 0,1,2 1999 007 1e999 1e-400 9007199254740993 -inf NA - #DIV/0! total − x
]]

local csv = {}

function csv.seeds()
   local seeds = { "\0\0" .. support.gzipped(TEXTS[1]) }
   for i, text in ipairs(TEXTS) do
      seeds[i + 1] = "\0\0" .. text
   end
   return seeds
end

function csv.run(input)
   local first, second = input:byte(1, 2)
   local options = check.merge({ max_bytes = 2 ^ 20 }, OPTIONS[first] or {}, OPTIONS[second] or {})
   local ok, frame = support.try(grain.data.read_csv, system.write(support.PATH, input:sub(3)), options)
   if not ok then
      return
   end
   for j = 1, math.min(#frame.columns, 4) do
      local column = frame:column(frame.columns[-j % #frame.columns + 1])
      assert((grain.is_tensor(column) and column:numel() or #column) == frame.rows)
   end
   local has_codes, codes = support.try(frame.codes, frame, 1)
   assert(not has_codes or codes:numel() == frame.rows)
   support.try(frame.tensor, frame, 1, { fill = 0, dtype = "int64" })
   support.try(frame.tensor, frame, 1, { fill = "median" })
end

--- Repeats a line, or replaces a cell.
function csv.mutate(input)
   local at = math.random(3, #input + 3)
   if math.random(4) == 1 then
      return input:sub(1, at - 1) .. input:sub(at):gsub("\n[^\n]*", ("%0"):rep(math.random(25)), 1)
   end
   return input:sub(1, at - 1)
      .. input:sub(at):gsub("([,;|\t\n])[^,;|\t\r\n]*", "%1" .. mutations.any(CELLS), 1)
end

return csv
