-- Handles: the Lua tables that stand for tensors, and the freeing of those that Lua has dropped.
--
-- A handle holds an id and has no finalizer. After a garbage collection, a weak registry shows which handles
-- are gone. Lua's collector cannot see tensor memory, so C says when that has grown enough to need a
-- collection.

local C = require "grain.ffi.library"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local pacing = require "grain.ffi.pacing"

local handles = {}

local MB = 2 ^ 20
local SLOTS = C.GRB_SLOTS

--- The metatable of every tensor; grain.tensor fills it in.
local Tensor = { __name = "tensor" }
handles.Tensor = Tensor

local memory = ffi.new("double[?]", C.grb_state_bytes() / ffi.sizeof("double"))
---@type any
local state = ffi.gc(ffi.cast("grb_state *", memory), function(closing)
   C.grb_close(closing)
   return memory -- which this keeps alive
end)
C.grb_open(state)
handles.state = state

---@type table<number, grain.Tensor>
local registry = setmetatable({}, { __mode = "v" })
--- Loses its element in each garbage collection, which shows that one has happened.
local canary = setmetatable({}, { __mode = "v" })

---@return number
local function heap_bytes()
   return collectgarbage("count") * 1024
end

local USUAL_ALLOWANCE = 32 * MB
--- How far tensor bytes may grow before a collection, on a small heap.
local allowance = USUAL_ALLOWANCE

--- A script that drops its results as fast as it makes them cycles through the whole allowance, and so
--- writes each to cold memory. Collecting after this much lets it reuse blocks that are still in the
--- last-level cache, beside its operands and the Lua heap.
local EARLY_ALLOWANCE = state.cache_bytes * 7 / 16
--- With a larger heap, the extra collections cost more than warm memory saves.
local SMALL_HEAP = EARLY_ALLOWANCE / 8
local collects_early = false

--- Beyond this, a full collection costs far more than making the tensors that it frees did. So
--- grain.tensor.temporaries frees what it can without one, and the collector runs in steps.
local LARGE_HEAP = USUAL_ALLOWANCE / 2
handles.has_large_heap = false

--- The bytes of growth that were last allowed.
local threshold = 0

---@param full boolean whether a whole collection has just ended
local function set_gc_threshold(full)
   local bytes = collects_early and math.min(allowance, EARLY_ALLOWANCE) or allowance
   handles.has_large_heap = heap_bytes() > LARGE_HEAP
   threshold = handles.has_large_heap and not handles.without_hook and pacing.HARMLESS_GROWTH
      or math.max(bytes, 2 * heap_bytes())
   C.grb_swept(state, full, threshold)
end

--- Called after the tensors of dropped handles have been freed. grain.ffi.sharing sets it.
---@type fun()?
handles.after_sweep = nil

local function drop_unreachable()
   canary[1] = {}
   for slot = 1, state.slots do
      if not registry[slot] then
         C.grb_drop(state, slot)
      end
   end
   if handles.after_sweep then
      handles.after_sweep()
   end
end

--- Wrappers around a full collection. Lua's collector cannot see a reference cycle that passes through C, so
--- each wrapper makes one kind of those visible to it, calls `collect()`, and then undoes that.
---@type fun(collect: fun())[]
handles.around_collection = {}

--- Runs a full collection. That restarts a collector which the host has stopped, so this stops it again.
local function collect_garbage()
   ---@diagnostic disable-next-line: param-type-mismatch
   local was_running = collectgarbage("isrunning")
   collectgarbage()
   if not was_running then
      collectgarbage("stop")
   end
end

---@param position integer in `around_collection`
local function collect_from(position)
   local around = handles.around_collection[position]
   if not around then
      return collect_garbage()
   end
   around(function()
      collect_from(position + 1)
   end)
end

---@return number
local function cpu_bytes()
   return tonumber(C.gr_memory_use(C.GR_CPU).live_bytes) --[[@as number]]
end

--- The fewest bytes that tensors have held on the CPU, after any collection since the last full one.
local fewest_bytes = 0

--- The next collection is early only if growth brought this one about, and most of that was dead and on the
--- CPU. So a forward pass, whose graph holds its results, pays for no extra collections.
local function collect_and_free()
   local was_due, growth = state.collection_due, state.growth
   collect_from(1)
   local before = cpu_bytes()
   drop_unreachable()
   collects_early = was_due and before - cpu_bytes() > growth / 2 and heap_bytes() < SMALL_HEAP
   fewest_bytes = cpu_bytes()
   set_gc_threshold(true)
end

--- During a trace, calls a function of grain's out of the sight of the tracer's hook, which is slow.
---@type (fun(fn: function, ...: any): ...)?
handles.without_hook = nil

--- Frees every tensor that Lua can no longer reach.
function handles.collect()
   if handles.without_hook then
      return handles.without_hook(collect_and_free)
   end
   collect_and_free()
end

--- For when memory has run out. It also flushes the JIT's traces, which keep alive the closures that they
--- were compiled for, and all that those hold.
function handles.collect_all()
   jit.flush()
   handles.collect()
end

--- `compile` traces a function only once, so it can afford more collections to keep peak memory down. They go
--- through `without_hook`, and handles are freed at no other time.
---@param without_hook? function nil when the trace has ended
function handles.set_tracing(without_hook)
   handles.nursery = nil
   handles.without_hook, allowance = without_hook, without_hook and 2 * MB or USUAL_ALLOWANCE
   set_gc_threshold(false)
end

--- With a large heap, a full collection is the last resort. It is for when the steps fall behind, when memory
--- has run out, and for the cycles that only `around_collection` can break.
local function collect_as_due()
   local most = 2 * heap_bytes()
   if
      most <= 2 * LARGE_HEAP
      or handles.without_hook
      or state.growth <= threshold
      or math.max(state.growth, cpu_bytes() - fewest_bytes) > most
   then
      return handles.collect()
   end
   handles.has_large_heap = true
   pacing.advance(state, canary)
   if canary[1] then
      threshold = state.growth + pacing.GROWTH_BETWEEN_STEPS
      C.grb_set_allowance(state, threshold)
   else
      drop_unreachable()
      fewest_bytes = math.min(fewest_bytes, cpu_bytes())
      set_gc_threshold(true)
   end
end

---@type function?
local safe_point_hook

---@param fn function? nil for nothing
function handles.at_each_safe_point(fn)
   safe_point_hook = fn
end

--- A safe point: frees dropped tensors and applies modes. Call it before making a handle or depending on a
--- mode. Never call it after reading ids, since JIT-compiled code may drop a handle once it has its id.
function handles.safe_point()
   if safe_point_hook then
      safe_point_hook()
   end
   if state.collection_due then
      collect_as_due()
   elseif not (canary[1] or handles.without_hook) then
      drop_unreachable()
      set_gc_threshold(false)
   end
end

--- Between training steps, collects if that costs little beside the memory that it may free. The
--- next step then reuses the same blocks, which are still in the cache.
function handles.collect_if_cheap()
   if state.growth > 4 * MB and state.growth > 8 * heap_bytes() then
      handles.collect()
   end
end

---@param value any
---@return boolean
function handles.is_tensor(value)
   return getmetatable(value) == Tensor
end

--- A handle that was copied through the command's `pairs` has this key, with a getter of its tensor.
handles.STANDS_FOR = "_stands_for"

--- The id of a tensor, or 0 for nil. Any other copy of a handle's table would silently share the tensor, so
--- it gets an id that C refuses.
---@param x grain.Tensor?
---@return number
function handles.id(x)
   if not x then
      return 0
   end
   local id = rawget(x, "_id")
   if type(id) == "number" and rawequal(registry[id % SLOTS], x) then
      return id
   end
   local clone = rawget(x, handles.STANDS_FOR)
   return type(clone) == "function" and handles.id(clone()) or -1
end

--- Frees a tensor now. Any later use of its handle is an error.
---@param x grain.Tensor
function handles.free(x)
   local id = handles.id(x)
   if id > 0 then
      handles.free_id(id)
   end
end

--- While this is set, it lists the id of each new handle, for grain.tensor.temporaries. Whatever puts handles
--- where that module cannot find them clears it.
---@type { count: integer, roots: any[], [integer]: number }?
handles.nursery = nil

--- Frees the tensor that has this id, unless it is gone already.
---@param id number
function handles.free_id(id)
   local slot = id % SLOTS
   local handle = registry[slot]
   if not handle or rawget(handle, "_id") == id then
      registry[slot] = nil
      C.grb_drop(state, slot)
   end
end

--- The handle in a slot, if it is alive.
---@param slot integer
---@return grain.Tensor?
function handles.in_slot(slot)
   return registry[slot]
end

--- The ids of a list of tensors, as an array for C.
---@param list table
---@param count? integer for a list with holes
---@return any
function handles.ids(list, count)
   ---@type any
   local array = ffi.new("double[?]", count or #list)
   for i = 1, count or #list do
      array[i - 1] = handles.id(list[i])
   end
   return array
end

--- The tensor that C left in place `index` of its results, from 0.
---@param index integer
---@return grain.Tensor
function handles.result(index)
   local id = state.results[index]
   local slot = id % SLOTS
   local handle = registry[slot]
   if id ~= 0 and not (handle and rawget(handle, "_id") == id) then
      handle = setmetatable({ _id = id }, Tensor)
      registry[slot] = handle
      local nursery = handles.nursery
      if nursery then
         nursery.count = nursery.count + 1
         nursery[nursery.count] = id
      end
   end
   return handle
end

--- All the results, as a list that may have holes.
---@param count integer
---@return grain.Tensor[]
function handles.results(count)
   local list = {}
   for i = 1, count do
      list[i] = handles.result(i - 1)
   end
   return list
end

---@type any
local scratch = ffi.new("int[1]")

--- Call this after a C function that fills a buffer which Lua has read before; `check` does. LuaJIT may
--- delay a read of C memory until its value is used, even past such a call, but never past a store. In a
--- hot loop, `x:numel() == y:numel()` would otherwise compare the second with itself.
---@generic T
---@param result? T
---@return T
function handles.fence(result)
   scratch[0] = 0
   return result
end

--- Looked up in advance, since the lookup allocates and the error may be a lack of memory.
local take_error = C.grb_take_error

--- Takes C's error. It stays in `last_error`, unless a lack of memory caused it and the call can be retried.
---@return string
function handles.take_error()
   local message = ffi.string(take_error(state))
   handles.last_error = not state.out_of_memory and message or handles.last_error
   return message
end

--- Raises C's error if `status` reports one, and otherwise returns it.
---@param status integer
---@param who? string a name to put before the message
---@return integer
function handles.check(status, who)
   if handles.fence(status) < 0 then
      errors.raise("%s%s", who and who .. ": " or "", handles.take_error())
   end
   return status
end

return handles
