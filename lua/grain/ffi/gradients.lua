-- Driving the backward engine, which pauses at each custom op and hook so that Lua can give a gradient.

local C = require "grain.ffi.library"
local custom_nodes = require "grain.ffi.custom_nodes"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local modes = require "grain.ffi.modes"

local state, check, ids = handles.state, handles.check, handles.ids

local gradients = {}

---@type any
local pause = ffi.new("grb_pause")

--- Raises unless a custom op's gradient was computed from its seeds by recorded ops. The forward mode would
--- otherwise take the op's derivative as 0.
---@param grad grain.Tensor
---@param seeds grain.Tensor[]
local function check_recorded(grad, seeds)
   local targets = {}
   for _, seed in ipairs(seeds) do
      targets[#targets + 1] = seed.requires_grad and seed or nil
   end
   local through = targets[1]
      and grad.requires_grad
      and modes.with("tangents", false, gradients.backward, { grad }, { grad:detach() }, targets, true, false)
   if targets[1] and table.maxn(through or {}) == 0 then
      errors.raise(
         "the forward mode differentiates a custom op's backward, which must compute each gradient from its "
            .. "arguments with ops, or return nil for one that is 0"
      )
   end
end

--- The function gets copies of the seeds to change as it likes, since other tensors may share their memory.
---@param backward_fn fun(grads: grain.Tensor[], saved: grain.Tensor[]): table
---@param inputs grain.Tensor[]
---@return function
local function guarded(backward_fn, inputs)
   local wanted = {}
   for i, x in ipairs(inputs) do
      wanted[i] = x.requires_grad
   end
   return function(seeds, saved)
      local copies = {}
      for i, seed in ipairs(seeds) do
         copies[i] = seed:clone()
      end
      local grads = backward_fn(copies, saved)
      for i, is_wanted in ipairs(modes.get("tangents") and wanted or {}) do
         if is_wanted and grads[i] then
            check_recorded(grads[i], seeds)
         end
      end
      return grads
   end
end
jit.off(guarded, true) -- a JIT trace would keep its closure alive, and so the op's context

--- Returns aliases of `outputs` whose gradient is `backward_fn`.
---@param inputs grain.Tensor[]
---@param outputs grain.Tensor[]
---@param saved grain.Tensor[]
---@param backward_fn fun(grads: grain.Tensor[], saved: grain.Tensor[]): table
---@return grain.Tensor[]
function gradients.record_custom(inputs, outputs, saved, backward_fn)
   local count = check(
      C.grb_record_custom(state, ids(inputs), #inputs, ids(outputs), #outputs, ids(saved), #saved, pause)
   )
   if pause.token ~= 0 then
      custom_nodes.add(pause.token, guarded(backward_fn, inputs))
   end
   return handles.results(count)
end

--- Has backward call `backward_fn` with the gradient of `x`, as if for a custom op. Returns a token.
---@param x grain.Tensor
---@param backward_fn fun(grads: grain.Tensor[]): grain.Tensor[]
---@return number
function gradients.add_hook(x, backward_fn)
   local token = check(C.grb_add_hook(state, handles.id(x)))
   custom_nodes.add(token, backward_fn)
   return token
end

---@param x grain.Tensor
---@param token number
function gradients.remove_hook(x, token)
   C.grb_remove_hook(state, handles.id(x), token)
end

--- Runs each custom op's backward function until the pass ends, and returns the count of its results.
---@param count integer
---@param create_graph boolean
---@return integer
local function resume(count, create_graph)
   -- The finalizer ends a walk that a coroutine abandons.
   local walk = ffi.gc(ffi.cast("gr_backward_pass *", pause.pass), C.grb_abandon)
   custom_nodes.walks[walk] = true
   repeat
      local given, inputs, outputs = handles.results(count), pause.inputs, pause.outputs
      local backward_fn, seeds, saved =
         custom_nodes.backward_of(pause.token), { unpack(given, 1, outputs) }, { unpack(given, outputs + 1) }
      local ok, grads =
         modes.try("grad", create_graph, modes.with, "autocast", false, backward_fn, seeds, saved)
      if not ok then
         custom_nodes.walks[walk] = nil
         C.grb_abandon(ffi.gc(walk, nil))
         errors.propagate(ok, grads)
      end
      count = handles.fence(C.grb_resume(state, walk, ids(grads, inputs), inputs, pause))
   until pause.token == 0
   custom_nodes.walks[ffi.gc(walk, nil)] = nil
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
   handles.fence()
   if pause.token ~= 0 then
      count = resume(count, create_graph)
   end
   return handles.results(check(count))
end

return gradients
