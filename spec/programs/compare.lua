-- Replays the programs on standard input, and prints each difference and what was compared.
-- Given the count 1, it also lists the program.

local check = require "grain.core.check"
local records = require "spec.programs.records"
local replay = require "spec.programs.replay"
local tables = require "grain.tensor.tables"

local function describe(program, record)
   local shown, count = {}, tables.count(record.shape)
   for i = 1, math.min(count, 12) do
      shown[i] = ("%.6g"):format(program.numbers[record.values + i - 1])
   end
   local facts = { record.name, tables.shape_text(record.shape), record.dtype, record.grad and "grad" or nil }
   return ("   %s: %s%s"):format(
      table.concat(facts, " "),
      table.concat(shown, " "),
      count > 12 and " ..." or ""
   )
end

local function list(program, last)
   for place, step in ipairs({ unpack(program.steps, 1, last) }) do
      if not (step.code or ""):find("retain") or place == last then
         print(step.input and "input" or step.code .. (step.raises and " raises" or ""))
         for _, record in ipairs(step.results or { step.input }) do
            print(describe(program, record))
         end
      end
   end
end

local wanted, counts, seen, differing = tonumber(arg[1]), {}, 0, 0
for program in records.programs(io.stdin) do
   local problem, place = replay(program, counts)
   if wanted == 1 then
      list(program, place)
   end
   if problem then
      print(("seed %d: %s: %s"):format(program.seed, program.steps[place].code, problem))
   end
   seen, differing = seen + 1, differing + (problem and 1 or 0)
end

local ops = 0
for _, name in ipairs(check.names(counts)) do
   if name:find("^op: ") then
      ops = ops + 1
   else
      print(("%10d  %s"):format(counts[name], name))
   end
end
print(("%d of %d programs differ, over %d ops"):format(differing, seen, ops))
os.exit(differing == 0 and seen == wanted and 0 or 1)
