-- Models that `grain.onnx.load` has read, against ONNX Runtime on the same files. Arguments choose them by
-- name.

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local grain = require "grain"
local report = require "lib.report"

local ROUNDS, TURN = 7, 0.6
local JOBS = { { "MiniLM", 1 }, { "MiniLM", 16 }, { "ResNet-50", 1 }, { "ResNet-50", 8 } }

---@param peer bench.Contender
---@param name string
---@param batch integer
local function race(peer, name, batch)
   local file = os.tmpname()
   local model = grain.onnx.load(peer:load(name, batch, file))
   local stored = grain.load(file)
   os.remove(file)
   local function entrant(fn)
      return contender.here(function()
         grain.scope(function()
            grain.no_grad(fn, unpack({ stored.x1, stored.x2, stored.x3 }, 1, #model.inputs))
         end)
      end)
   end
   local eager, compiled, theirs =
      contender.race({ entrant(model), entrant(grain.compile(model)), peer }, ROUNDS, TURN)
   report.row(
      name,
      batch,
      report.milliseconds(eager),
      report.milliseconds(compiled),
      report.milliseconds(theirs),
      report.times(theirs / eager),
      report.times(theirs / compiled)
   )
end

local peer = contender.start(".tools/onnx/bin/python bench/onnx_runtime.py")
report.header(
   "model | batch | eager, ms | compiled, ms | ONNX Runtime, ms | eager speed-up | compiled speed-up"
)
for _, job in ipairs(JOBS) do
   if report.wanted(job[1]) then
      race(peer, job[1], job[2])
   end
end
peer:close()
