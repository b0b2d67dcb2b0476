-- grain as a guest: the time for a frame to cross, and the cost of a large Lua heap.
-- Usage: scripts/grain bench/hosts.lua [SECONDS [WORKLOAD...]]
--
-- Two processes take turns at each job, for SECONDS each. One of them also holds 500 MB of small tables.

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local ffi = require "ffi"
local grain = require "grain"
local timing = require "lib.timing"
local training_step = require "training_step"
local workloads = require "workloads"

local HEAP_MEGABYTES, TURN_SECONDS = 500, 0.25

local JOBS = {}

function JOBS.inference(model, x)
   model:eval()
   return function()
      grain.no_grad(model, x)
   end
end

function JOBS.loop(model, x, y)
   local step = training_step(model)
   return function()
      step(x, y)
   end
end

function JOBS.fit(model, x, y)
   local xs, ys = {}, {}
   for i = 1, 32 do
      xs[i], ys[i] = x, y
   end
   return grain.fit_steps(model, {
      data = grain.data.loader({ grain.cat(xs), grain.cat(ys) }, { batch_size = x:size(1), shuffle = true }),
      loss = grain.chain.CrossEntropy({ axis = -1 }),
      optimizer = grain.optim.Adam(model, { lr = 1e-4 }),
      epochs = 2 ^ 30,
   })
end

--- A contender. With no workload, it answers with the most megabytes that its tensors have held.
local function serve()
   local heap = {}
   timing.serve(function(workload, job, megabytes)
      if not workload then
         return print, grain.memory().peak_bytes / 1e6
      end
      while collectgarbage("count") < 1024 * tonumber(megabytes) do
         local part = {}
         for i = 1, 1000 do
            part[i] = { id = i, x = 0.5, parent = part }
         end
         heap[#heap + 1] = part
      end
      return JOBS[job](workloads[workload]()), #heap
   end)
end

local function frames()
   local frame = grain.zeros({ 720, 1280, 4 }, { dtype = "uint8" })
   local pointer, text, target = frame:pointer(), frame:bytes(), ffi.new("uint8_t[?]", frame:numel())
   local function new_string() -- LuaJIT would reuse an equal one
      local counter = ffi.cast("uint32_t *", pointer)
      counter[0] = counter[0] + 1
      return frame:bytes()
   end
   local function copy_in()
      grain.from_bytes(text, frame.shape, { dtype = "uint8" })
   end
   print("| A frame of 1280 × 720 × 4 bytes | ms |\n|---|--:|")
   for _, way in ipairs({
      { "`from_pointer`", grain.from_pointer, pointer, frame.shape },
      { "`pointer`", frame.pointer, frame },
      { "`from_bytes`", copy_in },
      { "`from_bytes`, inside a `scope`", grain.scope, copy_in },
      { "`bytes`", new_string },
      { "`ffi.copy`, for comparison", ffi.copy, target, pointer, frame:numel() },
   }) do
      local here = contender.here(function()
         way[2](unpack(way, 3))
      end)
      print(("| %s | %.3f |"):format(way[1], 1000 * contender.race({ here }, 5, 0.1)))
   end
end

--- The median would leave out the turns in which the collector ran.
local function mean(times)
   return grain.tensor(times, { dtype = "float64" }):mean():item()
end

local function compare(workload, job, seconds)
   local command = "luajit bench/hosts.lua --serve"
   local small, large = contender.start(command), contender.start(command)
   small:load(workload, job, 0)
   large:load(workload, job, HEAP_MEGABYTES)
   local usual, slowed =
      contender.race({ small, large }, math.ceil(seconds / TURN_SECONDS), TURN_SECONDS, mean)
   local row = "| %s | %s | %.3g | %.2f | %.0f | %.0f |"
   print(row:format(workload, job, 1000 * usual, slowed / usual, small:load(), large:load()))
   small:close()
   large:close()
end

if arg[1] == "--serve" then
   return serve()
end
frames()
print("\n| Model | Job | Usual ms | Ratio | Usual peak MB | Peak MB |\n|---|---|--:|--:|--:|--:|")
for _, workload in ipairs(arg[2] and { unpack(arg, 2) } or { "tiny", "mlp", "cnn" }) do
   for _, job in ipairs({ "inference", "loop", "fit" }) do
      compare(workload, job, tonumber(arg[1] or 10))
   end
end
