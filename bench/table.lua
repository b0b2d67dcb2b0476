-- Each workload's step in grain and its peers, and as a share of the measured peak.
-- Usage: grain table.lua [WORKLOAD...]. With all of them, it also draws docs/performance.svg.

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local chart = require "lib.chart"
local contender = require "lib.contender"
local grain = require "grain"
local report = require "lib.report"
local seconds = require("grain.ffi.native").seconds
local steps = require "lib.steps"
local timing = require "lib.timing"

local ROUNDS, TURN = 5, 0.2

-- A peer is tried with and without glibc keeping its memory, and its better figures count.
local WAYS = {
   { label = "grain, compiled", ours = true, { "grain", "compiled" } },
   { label = "grain, eager", ours = true, { "grain", "eager" } },
   { label = "PyTorch, eager", { "torch", "eager" }, { "torch", "eager", env = contender.KEEP_MEMORY } },
   { label = "torch.compile", { "torch", "compiled" }, { "torch", "compiled", env = contender.KEEP_MEMORY } },
   { label = "JAX, jit", { "jax" }, { "jax", env = contender.KEEP_MEMORY } },
}

--- A row with the seconds and megabytes of each way, and the peak in GFLOP/s.
---@param name string
---@param peak bench.Contender
---@return table
local function measure(name, peak)
   local entries, owners, row = {}, {}, { name = name }
   for i, way in ipairs(WAYS) do
      row[i] = { label = way.label, ours = way.ours, seconds = math.huge, megabytes = math.huge }
      for _, entry in ipairs(way) do
         entries[#entries + 1], owners[#owners + 1] = entry, row[i]
      end
   end
   local all = steps.start(name, entries)
   local times = { contender.race({ peak, unpack(all) }, ROUNDS, TURN) }
   row.peak = 1 / table.remove(times, 1)
   for i, megabytes in ipairs({ steps.finish(all) }) do
      owners[i].seconds = math.min(owners[i].seconds, times[i])
      owners[i].megabytes = math.min(owners[i].megabytes, megabytes)
   end
   return row
end

--- Prints a table with a column for each way, and then those that `more` gives for a row.
local function print_table(rows, unit, cell, titles, more)
   local header = { unit }
   for i, way in ipairs(WAYS) do
      header[i + 1] = way.label
   end
   report.header(table.concat(header, " | ") .. " | " .. titles)
   for _, row in ipairs(rows) do
      local cells = { row.name }
      for i, figures in ipairs(row) do
         cells[i + 1] = cell(figures, row)
      end
      report.row(table.concat(cells, " | "), more(row, unpack(row)))
   end
   print()
end

local function print_tables(rows)
   print_table(
      rows,
      "ms per step",
      function(figures)
         return report.milliseconds(figures.seconds)
      end,
      "compiled: speed-up over fastest peer | eager: speed-up over PyTorch",
      function(_, compiled, eager, torch, inductor, jax)
         local best = math.min(torch.seconds, inductor.seconds, jax.seconds)
         return report.times(best / compiled.seconds), report.times(torch.seconds / eager.seconds)
      end
   )
   print_table(
      rows,
      "% of peak GFLOP/s",
      function(figures, row)
         return report.percent(steps.GFLOP[row.name] / figures.seconds / row.peak)
      end,
      "peak, GFLOP/s",
      function(row)
         return report.figure(row.peak)
      end
   )
   print_table(
      rows,
      "peak MB",
      function(figures)
         return ("%.0f"):format(figures.megabytes)
      end,
      "grain's higher figure / PyTorch eager",
      function(_, compiled, eager, torch)
         return report.percent(math.max(compiled.megabytes, eager.megabytes) / torch.megabytes)
      end
   )
end

--- The median time of a whole process, in milliseconds.
---@param command string
---@param runs integer
---@return string
local function process_time(command, runs)
   local times = {}
   for i = 1, runs do
      local started = seconds()
      contender.output_of(command)
      times[i] = seconds() - started
   end
   return report.milliseconds(timing.median(times))
end

---@param package string
---@return string
local function version_of(package)
   local script = "from importlib.metadata import version; print(version('%s'))"
   return contender.output_of(('.tools/%s/bin/python -c "%s"'):format(package, script:format(package)))
end

local setting = ("%s, %d threads, %s; PyTorch %s, JAX %s"):format(
   report.processor("model name"),
   grain.threads(),
   grain.instruction_set(),
   version_of("torch"),
   version_of("jax")
)
print(setting .. ".\n")

local peak, rows = contender.peak(), {}
for i, name in ipairs(arg[1] and arg or steps.WORKLOADS) do
   rows[i] = measure(name, peak)
end
peak:close()
print_tables(rows)

if not arg[1] then
   local file = assert(io.open(contender.root .. "/docs/performance.svg", "w"))
   assert(file:write(chart("Milliseconds for a training step (shorter is better)", setting, rows)))
   assert(file:close())
   print("![Milliseconds for a training step in grain, PyTorch and JAX](performance.svg)\n")
   local ours = process_time([[luajit -e 'print(require("grain").ones(2):sum():item())']], 21)
   local theirs = process_time(".tools/torch/bin/python -c 'import torch; print(torch.ones(2).sum())'", 3)
   print(("From process start to a first op: %s ms; PyTorch, %s ms."):format(ours, theirs))
end
