-- Watching every call that a traced function makes, through a debug hook.
--
-- That shows which Lua functions ran, so that only their variables need guarding. It also stops the call of
-- a C function that a replay could not follow, whatever name the script knows that by.

local bytecode = require "grain.core.bytecode"
local errors = require "grain.core.errors"
local invoke = require "grain.ffi.invoke"
local lazy_require = require "grain.core.lazy_require"
local purity = require "grain.compile.purity"
local signals = require "grain.ffi.signals"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local getinfo = debug.getinfo

--- The level of the function that the hook was called for, from a method that `observe` calls.
local EVENT = 5

---@class grain.Monitor
---@field who? string the function that is tracing, for messages
---@field called table<function, true> the Lua functions that have run
---@field refusal? string what the function cannot do, and tried to
---@field interruption? any an error for the hook to raise
---@field allows_random? boolean since the caller puts math.random's state back
---@field failure? any why the hook has stopped watching
---@field names table<any, string> the objects that are older than the call
---@field finders table<function, true> the functions by which environments find globals
---@field discover fun(value: any, name: string, keys?: any[]) takes what the function reaches by other ways
---@field environments table<table, true> those that the call has given to functions
---@field prototypes table<any, true> of the closures that the call may have made
local Monitor = {}
Monitor.__index = Monitor

---@param reach grain.Reachability
---@param discover fun(value: any, name: string, keys?: any[])
---@return grain.Monitor
function Monitor.new(reach, discover)
   return setmetatable({
      called = {},
      names = reach.names,
      finders = reach.finders,
      discover = discover,
      prototypes = {},
      environments = {},
   }, Monitor)
end

--- Who wrote a Lua function, or what sort of C function it is.
---@param fn function
---@return "user"|"grain"|grain.Purity|"impure"
local function kind_of(fn)
   if bytecode.prototype(fn) then
      return errors.is_ours(getinfo(fn, "S").source) and "grain" or "user"
   end
   return purity.of(fn) or "impure"
end

---@return boolean
function Monitor:is_finding_global()
   for level = 2, math.huge do
      local frame = getinfo(level, "f")
      if not frame or self.finders[frame.func] then
         return frame ~= nil
      end
   end
   return false
end

--- The first call of a Lua function.
---@param fn function
---@param is_users boolean
function Monitor:meet(fn, is_users)
   self.called[fn] = true
   if not is_users then
      return
   end
   for _, child in ipairs(bytecode.children(fn)) do
      self.prototypes[child] = true
   end
   local is_new = self.prototypes[bytecode.prototype(fn)] or self.environments[getfenv(fn)]
   if not (self.names[fn] or is_new or self:is_finding_global()) then
      self.discover(fn, "a function")
   end
   local method = getinfo(EVENT, "n")
   if method.namewhat == "method" and rawget(string, method.name) == fn then
      self.discover(string, "string", { method.name })
   end
end

local HINTS = { ["math.random"] = " (grain.rand draws afresh in each call)" }

--- What calling an impure C function amounts to, in words.
---@param fn function
---@param argument any its first
---@return string
function Monitor:action_of(fn, argument)
   if purity.touches_cdata(fn) then
      return ("use the C data '%s'"):format(self.names[argument] or tostring(argument))
   end
   local known, variable = purity.library_name(fn), self.names[fn] or getinfo(EVENT + 1, "n").name
   local alias = known and variable and variable ~= known and (" as '%s'"):format(variable)
   return ("call %s%s%s"):format(
      known or ("the C function '%s'"):format(variable or "?"),
      alias or "",
      HINTS[known] or ""
   )
end

--- A call of a C function that is not simply pure. Returns what is wrong with it, if anything.
---@param fn function
---@param kind grain.Purity|"impure"
---@param is_users boolean whether the script's own code makes the call
---@return string?
function Monitor:objection(fn, kind, is_users)
   local _, argument = debug.getlocal(EVENT, 1)
   if self.allows_random and purity.is_random(fn) then
      return nil
   elseif fn == tonumber then -- it would give nil
      return invoke.is_size(argument) and "call tonumber on the size of a dynamic axis" or nil
   elseif kind == "require" then
      -- Loading happens only once, so it is done here, where no hook sees it.
      if type(argument) == "string" then
         local ok, problem = pcall(lazy_require, argument)
         self.discover(package.loaded, "package.loaded", { argument })
         self.interruption = not ok and problem or nil
      end
   elseif kind == "loader" then
      -- If the environment is older than the call, it has been reached whole already.
      local _, environment = debug.getlocal(EVENT, fn == setfenv and 2 or 4)
      self.environments[type(environment) == "table" and environment or {}] = true
   elseif kind == "iterator" then
      return self.names[fn] and ("advance the iterator or coroutine '%s'"):format(self.names[fn])
   elseif kind == "coroutine" then
      return is_users and self.names[argument] and ("use the coroutine '%s'"):format(self.names[argument])
         or nil
   elseif
      kind == "impure"
      or (is_users and (kind == "internal" or argument == "count" or argument == "isrunning"))
   then
      return (self:action_of(fn, argument))
   end
end

--- The hook. A tail call leaves no frame of its caller, so `running` remembers whose code ran last.
---@param previous any the hook before this one, which Ctrl-C needs
---@return function
function Monitor:hook(previous)
   local running, called = "grain", self.called
   local kinds = setmetatable({}, {
      __index = function(known, fn)
         known[fn] = kind_of(fn)
         return known[fn]
      end,
   })
   local function owner_of_caller()
      for level = EVENT + 1, math.huge do
         local frame = getinfo(level, "f")
         local kind = frame and kinds[frame.func] or "user" -- the body of a coroutine has no caller
         if kind == "user" or kind == "grain" then
            return kind
         end
      end
   end
   local function observe(event)
      if event == "return" then
         running = owner_of_caller()
         return
      end
      local fn = getinfo(EVENT - 1, "f").func
      local kind, before = kinds[fn], running
      if kind == "user" or kind == "grain" then
         running = kind
         if not called[fn] then
            self:meet(fn, kind == "user")
         end
         return
      end
      running = owner_of_caller()
      local is_users = before == "user" or running == "user"
      local action = (kind ~= "pure" or fn == tonumber)
         and (is_users or kind ~= "internal")
         and self:objection(fn, kind, is_users)
      self.refusal = self.refusal or action or nil
      return action
   end
   -- The hook's own failure, as for lack of memory, is raised later: now it could cut short grain's cleanup.
   return function(event)
      if event ~= "call" and event ~= "return" then
         if type(previous) == "function" then
            return previous(event) -- a tail call, so that it finds the same frames
         end
      elseif not self.failure then
         local ok, outcome = pcall(observe, event)
         local interruption = self.interruption
         self.failure, self.interruption = not ok and outcome or nil, nil
         errors.propagate(not interruption, interruption)
         if ok and outcome then
            self:refuse()
         end
      end
   end
end

--- Raises "a compiled function cannot call ...", or the like, even if the function caught that error.
function Monitor:refuse()
   errors.propagate(not self.failure, self.failure)
   if self.refusal then
      errors.raise(
         "%s cannot %s, since its Lua code runs only once; do that outside, "
            .. "and pass what changes as an argument",
         self.who == "export" and "export: an exported model" or "compile: a compiled function",
         self.refusal
      )
   end
end

---@param hook function
---@param events string
---@param count integer
---@param ... any what pcall returned
---@return any ...
local function rehook(hook, events, count, ...)
   debug.sethook(hook, events, count)
   return errors.propagate(...)
end

--- Calls `fn(...)`, which runs none of the script's code, without the hook.
---@param fn function
---@param ... any
---@return any ...
function Monitor.without_hook(fn, ...)
   local hook, events, count = debug.gethook()
   if type(hook) ~= "function" then
      return fn(...)
   end
   debug.sethook()
   return rehook(hook, events, count, pcall(fn, ...))
end

--- Calls `fn(...)` under the hook. Compiled code runs no hooks, so it is dropped and the JIT is paused.
---@param fn function
---@param ... any
---@return any ...
function Monitor:run(fn, ...)
   local was_on = jit.status()
   local function finish(...)
      if was_on then
         jit.on()
      end
      self:refuse()
      return errors.propagate(...)
   end
   local hook = self:hook((debug.gethook()))
   jit.off()
   -- All of it must go. After `jit.flush(f)`, the code that remains can still point into that of a recursive
   -- `f`, which the garbage collector frees. LuaJIT then runs freed memory as bytecode.
   jit.flush()
   return finish(pcall(signals.with_hook, hook, "cr", fn, ...))
end

return Monitor
