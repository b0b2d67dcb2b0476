-- Reading 100 MB of CSV, beside pandas in the same run.

local grain = require "grain"
local seconds = require("grain.ffi.native").seconds

local options = grain.options({
   "Times data.read_csv beside pandas.read_csv.",
   python = { default = ".tools/torch/bin/python", help = "an interpreter that has pandas" },
   megabytes = { default = 100, min = 1, help = "the size of each file" },
   repeats = { default = 3, type = "integer", min = 1, help = "reads to take the best of" },
})

local PANDAS = [[
import sys, time, pandas
def once():
    started = time.perf_counter()
    frame = pandas.read_csv(sys.argv[1])
    return time.perf_counter() - started, len(frame)
print(*min(once() for _ in range(int(sys.argv[2]))))]]

local random, TOWNS = math.random, { "Oslo", "Lima", '"Washington, DC"', "Nairobi", "Zürich", "NA" }

-- Each kind of file: its name, its count of columns, and the cell in column j.
local KINDS = {
   {
      "16 columns of short decimals",
      16,
      function()
         return ("%.4f"):format(200 * random() - 100)
      end,
   },
   {
      "16 columns of 17-digit numbers",
      16,
      function()
         return ("%.17g"):format(random() - 0.5)
      end,
   },
   {
      "785 columns of pixels",
      785,
      function()
         return random() < 0.5 and 0 or random(255)
      end,
   },
   {
      "ids, categories, numbers and gaps",
      10,
      function(j)
         return j == 1 and ("user%d"):format(random(1e9))
            or j <= 4 and TOWNS[random(#TOWNS)]
            or random() < 0.05 and ""
            or ("%.2f"):format(1000 * random())
      end,
   },
}

local function write(path, columns, cell)
   local file, row, bytes = assert(io.open(path, "w")), {}, 0
   while bytes < options.megabytes * 1e6 do
      for j = 1, columns do
         row[j] = bytes == 0 and "c" .. j or cell(j)
      end
      local line = table.concat(row, ",") .. "\n"
      bytes = bytes + #line
      assert(file:write(line))
   end
   assert(file:close())
end

local function time_grain(path)
   local best, rows = math.huge, nil
   for _ = 1, options.repeats do
      require("grain.ffi.handles").collect()
      local started = seconds()
      rows = grain.data.read_csv(path).rows
      best = math.min(best, seconds() - started)
   end
   return best, rows
end

local function time_pandas(path)
   local pipe = assert(io.popen(("%s -c '%s' %s %d"):format(options.python, PANDAS, path, options.repeats)))
   local best, rows = pipe:read("*n", "*n")
   pipe:close()
   return best, rows
end

print("| file | rows | grain, s | pandas, s | grain / pandas |\n|---|--:|--:|--:|--:|")
for _, kind in ipairs(KINDS) do
   local path = os.tmpname()
   write(path, kind[2], kind[3])
   local ours, rows = time_grain(path)
   local theirs, their_rows = time_pandas(path)
   os.remove(path)
   assert(rows == their_rows, "pandas failed, or read another count of rows")
   print(("| %s | %d | %.2f | %.2f | %.2f |"):format(kind[1], rows, ours, theirs, ours / theirs))
   io.flush()
end
