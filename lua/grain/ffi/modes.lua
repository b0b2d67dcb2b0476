-- Modes: the settings that hold while a function runs, as `no_grad`, `autocast` and `scope` make them.
--
-- A mode belongs to the coroutine that set it. Coroutines that this one resumes inherit it, and it lapses
-- while this one is suspended. Lua gives no notice of a yield, so as long as any coroutine has set a mode,
-- every safe point recomputes the current modes.

local C = require "grain.ffi.library"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local next = require "grain.core.next"

local modes = {}

---@alias grain.ModeName "grad"|"detached"|"anomaly"|"autocast"|"scope"|"eager"|"generator"|"tangents"
---| "autocast_off"

local DTYPES = { [false] = C.GR_NO_DTYPE, float16 = C.GR_FLOAT16, bfloat16 = C.GR_BFLOAT16 }

--- The main coroutine's modes. A scope is known by its number. While "eager", compiled functions just run.
--- "detached" holds inside the script's own `no_grad`, which an exported model repeats. "generator" is the
--- state of the one that random ops draw from, if that is not their device's own. "tangents" holds during
--- the backward pass that `jvp` is going to differentiate. "autocast_off" holds inside `autocast(false)`,
--- which a symbol or an exported model repeats.
local main = {
   grad = true,
   detached = false,
   anomaly = false,
   autocast = false,
   autocast_off = false,
   scope = 0,
   eager = false,
   generator = false,
   tangents = false,
}

--- The generator that C has been given.
local chosen_generator = false

--- The modes that each other coroutine has set, their nesting `depth`, and its `turn`: when it was last seen
--- running, or infinity if it has been seen suspended since. Turns order coroutines that resumed one another.
---@type table<thread, table>
local owned = setmetatable({}, { __mode = "k" })
local turns = 0
--- False only if no coroutine has set a mode.
local watching = false

---@return thread?
local function running()
   local co, is_main = coroutine.running()
   return not is_main and co or nil
end

---@param a table
---@param b table
---@return boolean
local function by_turn(a, b)
   return a.turn < b.turn
end

--- The main coroutine's modes, overlaid by those of the ones that wait for this one, and then by its own.
---@return table<grain.ModeName, any>
local function current_modes()
   local co = watching and running()
   if not co then
      return main
   end
   local layers, merged = {}, {}
   for other, own in entries(owned) do
      local status = coroutine.status(other)
      if status == "normal" then
         layers[#layers + 1] = own
      else
         turns = turns + 1
         own.turn = status == "running" and turns or math.huge
      end
   end
   table.sort(layers, by_turn)
   layers[#layers + 1] = owned[co]
   for name, value in entries(main) do
      merged[name] = value
      for _, own in ipairs(layers) do
         if own[name] ~= nil then
            merged[name] = own[name]
         end
      end
   end
   return merged
end

--- Passes the current modes to C.
local function apply_modes()
   watching = watching and next(owned) ~= nil
   handles.at_each_safe_point(watching and apply_modes or nil)
   local now = current_modes()
   local autocast = DTYPES[now.autocast]
   C.grb_set_modes(handles.state, now.grad, now.detached, now.anomaly, autocast, now.autocast_off, now.scope)
   if now.generator ~= chosen_generator then
      handles.check(C.grb_choose_generator(handles.state, handles.id(now.generator)))
      chosen_generator = now.generator
   end
end

---@param name grain.ModeName
---@return any
function modes.get(name)
   return current_modes()[name]
end

--- Changes a mode for good, or until the call that set it in this coroutine returns.
---@param name grain.ModeName
---@param value any
function modes.set(name, value)
   local own = owned[running() or false]
   local holder = own and own[name] ~= nil and own or main
   holder[name] = value
   apply_modes()
end

---@param co thread?
---@param name grain.ModeName
---@param previous any
---@param ... any what pcall returned
---@return any ...
local function restore(co, name, previous, ...)
   local own = co and owned[co] or main
   own[name] = previous
   if co then
      own.depth = own.depth - 1
      owned[co] = own.depth > 0 and own or nil
   end
   apply_modes()
   return ...
end

--- As `pcall(fn, ...)`, with one mode changed.
---@param name grain.ModeName
---@param value any
---@param fn function
---@param ... any
---@return boolean ok, any ...
function modes.try(name, value, fn, ...)
   local co, own = running(), main
   if co then
      own, watching = owned[co] or { depth = 0 }, true
      owned[co], own.depth = own, own.depth + 1
   end
   local previous = own[name]
   own[name] = value
   apply_modes()
   return restore(co, name, previous, pcall(fn, ...))
end

--- Calls `fn(...)` with one mode changed.
---@param name grain.ModeName
---@param value any
---@param fn function
---@param ... any
---@return any ...
function modes.with(name, value, fn, ...)
   return errors.propagate(modes.try(name, value, fn, ...))
end

return modes
