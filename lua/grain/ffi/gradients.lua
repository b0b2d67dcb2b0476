-- Driving the backward engine, which pauses at each custom op for Lua to answer.

local C = require "grain.ffi.library"
local errors = require "grain.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local modes = require "grain.ffi.modes"

local state, check, ids = handles.state, handles.check, handles.ids

local gradients = {}

--- The backward function of each custom node that is alive, by its token.
---@type table<number, function>
local answerers = {}

---@type any
local pause = ffi.new("grb_pause")

local function drop_forgotten()
   local token = C.grb_forgotten_token(state)
   while token ~= 0 do
      answerers[token], token = nil, C.grb_forgotten_token(state)
   end
end

--- Returns aliases of `outputs` whose gradient is `answer`.
---@param inputs grain.Tensor[]
---@param outputs grain.Tensor[]
---@param saved grain.Tensor[]
---@param answer fun(grads: grain.Tensor[], saved: grain.Tensor[]): table
---@return grain.Tensor[]
function gradients.record_custom(inputs, outputs, saved, answer)
   local count = check(
      C.grb_record_custom(state, ids(inputs), #inputs, ids(outputs), #outputs, ids(saved), #saved, pause)
   )
   answerers[pause.token] = pause.token ~= 0 and answer or nil
   drop_forgotten()
   return handles.results(count)
end

--- Answers pauses until the walk ends, and returns the count of its results.
---@param count integer
---@param create_graph boolean
---@return integer
local function resume(count, create_graph)
   -- The finalizer ends a walk that a coroutine abandons.
   local walk = ffi.gc(ffi.cast("gr_walk *", pause.walk), C.grb_abandon)
   repeat
      local given, inputs, outputs = handles.results(count), pause.inputs, pause.outputs
      local answer, seeds, saved =
         answerers[pause.token], { unpack(given, 1, outputs) }, { unpack(given, outputs + 1) }
      local ok, grads = modes.try("grad", create_graph, modes.with, "autocast", false, answer, seeds, saved)
      if not ok then
         C.grb_abandon(ffi.gc(walk, nil))
         errors.propagate(ok, grads)
      end
      count = C.grb_resume(state, walk, ids(grads, inputs), inputs, pause)
   until pause.token == 0
   ffi.gc(walk, nil)
   return count
end

--- Returns the gradients of the targets; with no targets, leaves accumulate theirs.
---@param outputs grain.Tensor[]
---@param grads table<integer, grain.Tensor>
---@param targets grain.Tensor[]
---@param retain_graph boolean
---@param create_graph boolean
---@return grain.Tensor[]
function gradients.backward(outputs, grads, targets, retain_graph, create_graph)
   handles.safe_point()
   local count = C.grb_backward(
      state,
      ids(outputs),
      ids(grads, #outputs),
      #outputs,
      ids(targets),
      #targets,
      retain_graph,
      create_graph,
      pause
   )
   if pause.token ~= 0 then
      count = resume(count, create_graph)
   end
   return handles.results(check(count))
end

return gradients
