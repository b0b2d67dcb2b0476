-- Saving and loading a model of 1 GB, against a plain write with fsync and a plain read of as many bytes.
--
--   scripts/grain bench/checkpoint.lua [FOLDER [ROUNDS]]
--
-- Each measurement has a process of its own, so that no memory is warm. Reads come from the page cache.

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local grain = require "grain"
local median = require("lib.timing").median
local process = require "lib.process"
local seconds = require("grain.ffi.native").seconds

local LAYERS, WIDTH = 16, 4096
local BYTES = 4 * LAYERS * WIDTH ^ 2
local ROOT = arg[0]:gsub("checkpoint%.lua$", "") .. "../"

---@return grain.Chain
local function large_model()
   local layers = {}
   for i = 1, LAYERS do
      layers[i] = grain.Chain()
      layers[i].weight = grain.parameter(grain.rand(WIDTH, WIDTH))
   end
   return grain.chain.Sequential(layers)
end

---@param field string
---@return number bytes
local function memory(field)
   return 1024 * process.status(field)
end

--- Prints the seconds that one action takes, and its peak of memory beyond the model itself.
---@param action "save"|"load"|"into"
---@param path string
local function measure(action, path)
   local model = action ~= "load" and large_model() or nil
   local before, started = memory("VmRSS"), seconds()
   if action == "save" then
      grain.save(model, path)
   else
      grain.load(path, { into = model })
   end
   print(seconds() - started, memory("VmHWM") - before - (model and 0 or BYTES))
end

if arg[1] == "--measure" then
   return measure(arg[2], arg[3])
end

local folder, rounds = arg[1] or os.getenv("TMPDIR") or "/tmp", tonumber(arg[2] or 5)
local ours, theirs = folder .. "/grain-bench.h5", folder .. "/grain-bench.bin"
local times, extra = {}, {}

---@param action string
---@param command string
local function run(action, command)
   local pipe = assert(io.popen(command))
   local time, bytes = pipe:read("*n", "*n")
   pipe:close()
   times[action] = times[action] or {}
   table.insert(times[action], (assert(time, command .. " failed")))
   extra[action] = math.max(extra[action] or 0, bytes)
end

for _ = 1, rounds do
   for _, action in ipairs({ "write", "read" }) do
      local python = ROOT .. ".tools/torch/bin/python " .. ROOT .. "bench/checkpoint_plain.py"
      run(action, ("%s %s %q %d"):format(python, action, theirs, BYTES))
   end
   os.remove(theirs)
   for _, action in ipairs({ "save", "load", "into" }) do
      run(action, ("luajit %q --measure %s %q"):format(arg[0], action, ours))
   end
   os.remove(ours)
end

print("| 1 GB model | grain, s | raw file I/O, s | grain / raw | extra memory |")
print("|---|--:|--:|--:|--:|")
for _, row in ipairs({
   { "`model:save`", "save", "write" },
   { "`grain.load`", "load", "read" },
   { "`model:load`", "into", "read" },
}) do
   local time, plain = median(times[row[2]]), median(times[row[3]])
   local share = 100 * extra[row[2]] / BYTES
   print(("| %s | %.3f | %.3f | %.2f× | %.1f%% |"):format(row[1], time, plain, time / plain, share))
end
