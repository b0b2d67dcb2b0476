-- Freeing a call's temporaries as it returns, with no help from the garbage collector or from the script.
--
-- A new tensor outlives a call only if the call returns it, or stores it somewhere that its code can reach.
-- So each value is *admitted* before the running code gets it: an argument, a chain's field, a hook.
-- Admitting a function admits the upvalues and globals that it reads, and admitting a table admits its
-- entries. At the end, a search of only those places finds the survivors, and the rest are freed.
--
-- Some values cannot be followed: a C function, cdata, an object with a metatable, a large table. Admitting
-- one ends the watch, and the collector gets what was made so far. No yield is possible until then.

local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local known_code = require "grain.tensor.known_code"
local next = require "grain.core.next"
local upcalls = require "grain.core.upcalls"

local clear = require "table.clear"

local Tensor, state = handles.Tensor, handles.state
local examined, NOTHING = known_code.examined, known_code.NOTHING

local temporaries = {}

local MOST_ENTRIES = 2000
local IS_SCALAR = { boolean = true, ["nil"] = true, number = true, string = true }

--- The nursery lists the ids of the tensors made during the watched call. Only one call is watched at a time,
--- so this list and those below are reused.
local nursery = { count = 0, roots = {} }
--- Where a search starts: the admitted tables, and the values that were kept or assigned to a chain.
local roots = nursery.roots
---@type table<table|function, true>
local admitted = {}
--- Upvalues and globals, three items each: the function or environment, the index or name, and the value.
local variables, variable_items = {}, 0
local room = MOST_ENTRIES
--- A function that was never seen before may have been made during the call, and may then hold new tensors.
local has_met_new_function = false

--- Tables that were too large to follow.
local too_large = setmetatable({}, { __mode = "k" })

--- Whether a value leads to nothing that has to be followed. A chain is such a leaf, because it tells this
--- module of each field that is read or assigned.
---@param value any
---@return boolean
local function is_leaf(value)
   if type(value) ~= "table" then
      return IS_SCALAR[type(value)] or examined[value] == NOTHING
   end
   local meta = getmetatable(value)
   return meta == Tensor or (type(meta) == "table" and rawget(meta, "__call") == (errors.chain_call or false))
end

-- Admitting ------------------------------------------------------------------------------------

local follow

--- Follows what a path leads to from a variable's value. The tables on the way are only read.
---@param value any
---@param path any[]
---@return boolean
local function follow_path(value, path)
   local position = 2
   while position <= #path and type(value) == "table" and not is_leaf(value) do
      local key, meta = path[position], debug.getmetatable(value)
      local entry, fallback = rawget(value, key), meta and rawget(meta, "__index")
      if entry == nil and meta and rawget(meta, "lazy") then
         entry = value[key]
      elseif entry == nil and fallback then
         entry = type(fallback) == "table" and rawget(fallback, key) or nil
         if entry == nil then
            return false
         end
      end
      value, position = entry, position + 1
   end
   return follow(value)
end

---@param holder function|table
---@param key integer|string
---@param value any
local function note_variable(holder, key, value)
   variables[variable_items + 1], variables[variable_items + 2] = holder, key
   variables[variable_items + 3], variable_items = value, variable_items + 3
end

---@param fn function
---@return boolean
local function follow_function(fn)
   local reach = examined[fn]
   if reach == nil then
      reach = known_code.examine(fn)
      has_met_new_function = has_met_new_function or reach ~= NOTHING
   end
   if not reach then
      return false
   end
   for index, paths in ipairs(reach.upvalues) do
      local _, value = debug.getupvalue(fn, index)
      note_variable(fn, index, value)
      for _, path in ipairs(paths) do
         if not follow_path(value, path) then
            return false
         end
      end
   end
   local globals = reach.globals[1] and getfenv(fn)
   for _, path in ipairs(reach.globals) do
      local value = rawget(globals, path[1])
      note_variable(globals, path[1], value)
      if (value == nil and debug.getmetatable(globals)) or not follow_path(value, path) then
         return false
      end
   end
   for _, name in ipairs(reach.fields) do
      if not follow(rawget(string, name)) then -- it may be a method that the script has given to strings
         return false
      end
   end
   return true
end

---@param holder table
---@return boolean
local function follow_table(holder)
   if debug.getmetatable(holder) or too_large[holder] then
      return false
   end
   roots[#roots + 1] = holder
   for key, value in entries(holder) do
      room = room - 1
      if room < 0 then
         too_large[holder] = #holder > MOST_ENTRIES or nil
         return false
      elseif not (follow(key) and follow(value)) then
         return false
      end
   end
   return true
end

--- Returns whether all that the value leads to could be followed.
---@param value any
---@return boolean
function follow(value)
   if is_leaf(value) or admitted[value] then
      return true
   end
   admitted[value] = true
   if type(value) == "function" then
      return follow_function(value)
   end
   return type(value) == "table" and follow_table(value)
end

--- Admits a value. Call this before the running code gets one that it could not reach from those admitted so
--- far. If the value cannot be followed, the watch ends.
---@param value any
function temporaries.admit(value)
   if handles.nursery and not follow(value) then
      handles.nursery = nil
   end
end

--- Protects a value, and the tensors in it, that has been stored where the search would not look.
---@param value any
function temporaries.spare(value)
   if handles.nursery then
      roots[#roots + 1] = value
   end
end

-- Searching ------------------------------------------------------------------------------------

--- The ids of the tensors that the latest search found, and the tables that it met, as a set and as a list.
---@type table<number, true>, table<table, true>, table[]
local found, met, queue = {}, {}, {}

--- Notes a tensor, or queues a table. Returns false for a value that may hide tensors.
---@param value any
---@return boolean
local function visit(value)
   if getmetatable(value) == Tensor then
      found[rawget(value, "_id") or 0] = true
      if next(value) == "_id" and next(value, "_id") == nil then -- `fit` notes a loss's terms on its handle
         return true
      end
   elseif is_leaf(value) then
      return true
   elseif type(value) ~= "table" or debug.getmetatable(value) then
      return admitted[value] == true
   end
   if not met[value] then
      met[value], queue[#queue + 1] = true, value
   end
   return true
end

---@param list any[]
---@return boolean
local function visit_all(list)
   for i = 1, #list do
      if not visit(list[i]) then
         return false
      end
   end
   return true
end

--- Visits the values that have been assigned to upvalues and globals. One may have been assigned before it
--- was noted, but only by a function that had noted it earlier.
---@return boolean
local function visit_variables()
   for i = 1, variable_items, 3 do
      local holder, key = variables[i], variables[i + 1]
      local now
      if type(holder) == "table" then
         now = rawget(holder, key)
      else
         now = select(2, debug.getupvalue(holder, key))
      end
      if not rawequal(now, variables[i + 2]) and not visit(now) then
         return false
      end
   end
   return true
end

--- Searches the admitted places, some more tables, and `...`. Returns whether that found every new tensor
--- which they lead to.
---@param more table[]
---@param ... any
---@return boolean
local function search(more, ...)
   clear(found)
   clear(met)
   clear(queue)
   for i = 1, select("#", ...) do
      if not visit((select(i, ...))) then
         return false
      end
   end
   if has_met_new_function or not (visit_all(more) and visit_all(roots) and visit_variables()) then
      return false
   end
   local position = 1
   while queue[position] do
      for key, value in entries(queue[position]) do
         if not (visit(key) and visit(value)) then
            return false
         end
      end
      position = position + 1
   end
   return true
end

--- Frees the new tensors from a place in the nursery on, except for those that the search found.
---@param first integer
local function free_the_rest(first)
   local count = first - 1
   for i = first, nursery.count do
      if found[nursery[i]] then
         count = count + 1
         nursery[count] = nursery[i]
      else
         handles.free_id(nursery[i])
      end
   end
   nursery.count = count
end

-- Watching -------------------------------------------------------------------------------------

local NO_TABLES = {}

--- Searching twice for each inner call pays only once the watched call has made this many bytes.
local GROWTH_FOR_INNER_CALLS = 4 * 2 ^ 20

local serial, is_in_use, first_growth = 0, false, 0

local function forget()
   clear(admitted)
   clear(roots)
   clear(variables)
   clear(met)
   clear(queue)
   nursery.count, variable_items, room, has_met_new_function, is_in_use = 0, 0, MOST_ENTRIES, false, false
end

---@param watch integer
---@param ok boolean
---@param ... any the rest of what pcall returned
---@return any ...
local function finish(watch, ok, ...)
   local is_watching = handles.nursery and watch == serial
   handles.nursery = nil
   if ok and is_watching and search(NO_TABLES, ...) then
      free_the_rest(1)
   end
   forget()
   return errors.propagate(ok, ...)
end

--- Whether `run` may be called: the collector is a poor way to free tensors, since the heap is large or they
--- are on a GPU, and nothing else is watching.
---@return boolean
function temporaries.may_watch()
   return (handles.has_large_heap or state.uses_gpu)
      and not (handles.nursery or handles.without_hook or invoke.observer or upcalls.on_field)
end

--- Calls `fn(...)`, a function of grain's that admits whatever else it runs, and then frees its temporaries.
---@param fn function
---@param ... any
---@return any ...
function temporaries.run(fn, ...)
   if is_in_use then
      forget() -- an enclosing watch, which has ended early
   end
   serial, is_in_use, first_growth, handles.nursery = serial + 1, true, state.growth, nursery
   return finish(serial, pcall(fn, ...))
end

---@param watch integer
---@param first integer the place in the nursery of the call's first tensor
---@param tables table[] those that it could reach when it began
---@param ... any its results
---@return any ...
local function finish_inner(watch, first, tables, ...)
   if handles.nursery and watch == serial and search(tables, ...) then
      free_the_rest(first)
   end
   return ...
end

--- Calls `fn(...)` inside a watched call, and frees its temporaries if that is worth the time. Its caller may
--- hold tables of its own, so a first search lists all those that `fn` can reach.
---@param fn function
---@param ... any
---@return any ...
function temporaries.run_inner(fn, ...)
   if state.growth - first_growth < GROWTH_FOR_INNER_CALLS or not search(NO_TABLES, ...) then
      return fn(...)
   end
   return finish_inner(serial, nursery.count + 1, table.move(queue, 1, #queue, 1, {}), fn(...))
end

return temporaries
