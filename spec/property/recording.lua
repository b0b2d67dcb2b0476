-- Running an example, to learn the calls that it makes to grain.
--
-- A call is { name, fn, args }. If it is to a metamethod, it has an `event` such as "__index", and a
-- name such as "tensor.__index".

local errors = require "grain.core.errors"
local fixtures = require "scripts.reference_generator.fixtures"
local grain = require "grain"

local recording = {}

--- Lua names a metamethod to a hook, unless it is `__call`.
local function event_of(frame, operand)
   local meta = getmetatable(operand)
   return frame.namewhat == "metamethod" and frame.name
      or meta and meta.__call == frame.func and "__call"
      or nil
end

--- For a hook: the call that is about to run.
local function current_call(line)
   local frame, args = debug.getinfo(3, "fn"), { n = 0 }
   for i = 1, math.huge do
      local name, value = debug.getlocal(3, i)
      if not name then
         break
      elseif value ~= nil then
         args[i], args.n = value, i
      end
   end
   local call =
      { name = frame.name or "call", site = tostring(frame.name) .. line, fn = frame.func, args = args }
   call.event = event_of(frame, args[1])
   call.finds_a_field = call.event == "__index" and type(args[2]) == "string"
   if call.event and not (call.event == "__call" and rawget(args[1], "super")) then
      call.name = ("%s.%s"):format((getmetatable(args[1]) or {}).__name or type(args[1]), call.event)
   end
   return call
end

---@param fn function
---@param ... any
---@return any
local function unrecorded(fn, ...)
   local hook = debug.gethook()
   debug.sethook()
   local result = fn(...)
   debug.sethook(hook, "c")
   return result
end

--- A function that makes what has a name only once, and unrecorded.
local function once(make)
   local made = {}
   return function(name)
      made[name] = made[name] or unrecorded(make, name)
      return made[name]
   end
end

local tiny = once(function(name)
   return grain.models.from_pretrained("spec/models/families/" .. name)
end)

local pipeline = once(function(name)
   return grain.models.pipeline(require("spec.models.pipeline_cases").folder(name))
end)

--- Each fixture is made afresh, and unrecorded, when an example first names it.
local function environment()
   local variables = { grain = grain, chain = grain.chain, optim = grain.optim, data = grain.data }
   variables.tiny, variables.pipeline = tiny, pipeline
   return setmetatable(variables, {
      __index = function(_, name)
         if fixtures[name] then
            variables[name] =
               unrecorded(assert(load(fixtures[name] .. "\nreturn " .. name, "=fixture", "t", variables)))
         end
         return rawget(variables, name) or _G[name]
      end,
   })
end

--- An example may end in an expression.
local function compile(code, variables)
   local before, last = code:match("^(.-)([^\n]*)$")
   return load(" " .. code, "=example", "t", variables) -- a first line that starts with # is skipped
      or assert(load(before .. "local _ = " .. last, "=example", "t", variables))
end

--- Returns the calls, and the example's error if it fails. Given `last`, it stops just before that
--- call would run.
function recording.calls(code, last)
   local variables = environment()
   local chunk, calls, latest = compile(code, variables), {}, {}
   debug.sethook(function()
      local is_from_example = debug.getinfo(3, "") and getfenv(3) == variables -- a coroutine has no caller
      if not is_from_example or not errors.is_ours(debug.getinfo(2, "S").source) then
         return
      end
      local caller = debug.getinfo(3, "lf")
      local call = current_call(caller.currentline)
      -- A tail call within grain seems to come from the example, as another function under the same name.
      local before = latest[caller.func]
      local is_tail_call = before and before.site == call.site and before.fn ~= call.fn
      local loads_a_module = call.event == "__index" and (getmetatable(call.args[1]) or {}).lazy
      if is_tail_call or loads_a_module then
         return
      end
      latest[caller.func], calls[#calls + 1] = call, call
      if #calls == last then
         debug.sethook()
         error("far enough")
      end
   end, "c")
   local _, problem = pcall(chunk)
   debug.sethook()
   return calls, problem
end

return recording
