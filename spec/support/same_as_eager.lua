-- Plays one script eagerly and then compiled, from one seed, and compares all that it observes.

local assert = require "luassert"
local grain = require "grain"
local plans = require "grain.ffi.plans"

--- What the script notes, as plain values.
local function observe(script, wrap)
   local seen = {}
   grain.seed(5)
   script(wrap, function(...)
      for i = 1, select("#", ...) do
         local value = select(i, ...)
         seen[#seen + 1] = grain.is_tensor(value) and value:flatten():totable() or value or -1
      end
   end)
   return seen
end

local function unchanged(fn)
   return fn
end

--- `script(wrap, note)` wraps its step and notes what it sees. At most `traces` calls may trace.
---@param traces integer
---@param script fun(wrap: function, note: function)
return function(traces, script)
   local eager, begin, traced = observe(script, unchanged), plans.begin, 0
   plans.begin = function(...)
      traced = traced + 1
      return begin(...)
   end
   local ok, compiled = pcall(observe, script, grain.compile)
   plans.begin = begin
   if not ok then
      error(compiled, 0)
   end
   assert.is_true(#eager > 0 and #eager == #compiled)
   for i, expected in ipairs(eager) do
      assert.close(expected, compiled[i], 0)
   end
   assert.is_true(traced >= 1 and traced <= traces, ("traced %d times"):format(traced))
end
