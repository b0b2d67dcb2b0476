-- Minutes of mixed work, which must leave memory, descriptors and threads flat. It never collects.
--
--   scripts/grain bench/soak.lua [MINUTES]
--
-- Memory rises and falls with the collector, so each period is judged by its lowest reading. The first
-- third of the run warms up. It fails if the last third stands higher than the second.

package.path = arg[0]:gsub("soak%.lua$", "?.lua;") .. package.path

local grain = require "grain"
local jobs = require "lib.soak_jobs"
local process = require "lib.process"
local report = require "lib.report"
local seconds = require("grain.ffi.native").seconds

local MB, PERIODS = 2 ^ 20, 9

--- A new descriptor takes the lowest free number, so the open ones lie in the table's first `FDSize` places.
---@return integer
local function descriptors()
   local count = 0
   for number = 0, process.status("FDSize") - 1 do
      local file = io.open("/proc/self/fdinfo/" .. number)
      count = count + (file and file:close() and 1 or 0)
   end
   return count
end

--- `slack` is how far the lowest reading may rise.
local GAUGES = {
   {
      title = "Resident MB",
      slack = 4,
      read = function()
         return process.status("VmRSS") / 1024
      end,
   },
   {
      title = "Tensor MB",
      slack = 0.25,
      read = function()
         return grain.memory().live_bytes / MB
      end,
   },
   {
      title = "Lua heap MB",
      slack = 0.5,
      read = function()
         return collectgarbage("count") / 1024
      end,
   },
   { title = "Descriptors", slack = 0, read = descriptors },
   {
      title = "Threads",
      slack = 0,
      read = function()
         return process.status("Threads")
      end,
   },
}

--- Does each job in turn until a time. Returns each gauge's lowest reading, and how many jobs it did.
---@param deadline number
---@param folder string
---@return number[], integer
local function run_period(deadline, folder)
   local lows, count = {}, 0
   repeat
      for _, job in ipairs(jobs) do
         job(folder)
         for i, gauge in ipairs(GAUGES) do
            lows[i] = math.min(lows[i] or math.huge, gauge.read())
         end
      end
      count = count + #jobs
   until seconds() >= deadline
   return lows, count
end

---@param periods number[][]
---@param third integer
---@param gauge integer
---@return number
local function lowest(periods, third, gauge)
   local low = math.huge
   for period = (third - 1) * PERIODS / 3 + 1, third * PERIODS / 3 do
      low = math.min(low, periods[period][gauge])
   end
   return low
end

local minutes = assert(tonumber(arg[1] or "20"), "usage: bench/soak.lua [MINUTES]")
local folder = assert(io.popen("mktemp -d")):read()
local started, periods, titles = seconds(), {}, { "Minutes", "Jobs" }
for _, gauge in ipairs(GAUGES) do
   titles[#titles + 1] = gauge.title
end

grain.seed(1)
report.header(table.concat(titles, " | "))
for period = 1, PERIODS do
   local lows, count = run_period(started + 60 * minutes * period / PERIODS, folder)
   local cells = { ("%.1f"):format((seconds() - started) / 60), tostring(count) }
   for i, low in ipairs(lows) do
      cells[i + 2] = ("%.4g"):format(low)
   end
   periods[period] = lows
   report.row(unpack(cells))
end
os.execute(("rm -r '%s'"):format(folder))

local is_flat = true
for i, gauge in ipairs(GAUGES) do
   local rise = lowest(periods, 3, i) - lowest(periods, 2, i)
   if rise > gauge.slack then
      is_flat = false
      print(("\n%s rose by %.3g, where %g is allowed."):format(gauge.title, rise, gauge.slack))
   end
end
print(is_flat and "\nAll are flat." or "\nThe soak failed.")
os.exit(is_flat and 0 or 1)
