-- A helper for busted that checks grain.tensor.temporaries against the garbage collector.
--
-- Every call of a chain frees its temporaries, as with a GPU. Now and then a full collection follows, and any
-- freed handle that survives it was still within reach.

require "spec.support.helper"
local busted = require "busted"
local handles = require "grain.ffi.handles"
local temporaries = require "grain.tensor.temporaries"

handles.state.uses_gpu = true
jit.off() -- a trace may keep a handle alive

local freed, in_test, in_all = setmetatable({}, { __mode = "k" }), 0, 0

local free_id = handles.free_id
function handles.free_id(id)
   local handle = handles.in_slot(id % 2 ^ 26)
   if handle and handle._id == id and debug.getinfo(2, "S").source:find("temporaries%.lua$") then
      freed[handle], in_all = true, in_all + 1
   end
   free_id(id)
end

local function audit(...)
   in_test = in_test + (next(freed) and 1 or 0)
   if next(freed) and bit.band(in_test, in_test - 1) == 0 then -- the 1st, 2nd, 4th, 8th...
      collectgarbage()
      local reachable = next(freed)
      freed = setmetatable({}, { __mode = "k" })
      assert(not reachable, "a tensor was freed within reach")
   end
   return ...
end

-- The wrapper takes the name of the file that it wraps, so that errors are not placed in it.
local wrapper = "local audit, run = ... return function(...) return audit(run(...)) end"
temporaries.run = load(wrapper, debug.getinfo(temporaries.run, "S").source)(audit, temporaries.run)

busted.subscribe({ "test", "start" }, function()
   in_test = 0
   return nil, true
end)
busted.subscribe({ "exit" }, function()
   print(("%d temporaries were freed"):format(in_all))
   assert(in_all > 0)
   return nil, true
end)
