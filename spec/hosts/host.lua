-- Running a function in another process, another Lua state, another thread or the child of a fork.
--
-- One that goes to another process or state can have no upvalues, and takes and returns only strings.

local ffi = require "ffi"
local system = require "spec.support.system"

ffi.cdef [[
   int fork(void);
   int getpid(void);
   int waitpid(int, int *, int);
   unsigned alarm(unsigned);
   void _exit(int);
]]

local host = {}

local library

local function build()
   local folder = system.folder()
   local command = "cc -shared -fPIC $(pkg-config --cflags luajit) spec/hosts/states.c -o %s/states.so"
   assert(system.run(command:format(folder)) == "", "spec/hosts/states.c needs LuaJIT's headers")
   return folder
end

--- Calls `fn(grain, host, folder)` in a new process with two kernel threads, and raises if that fails.
function host.in_process(fn)
   library = library or build()
   local folder = system.folder()
   local code = ([[
      package.cpath = %q .. package.cpath
      loadfile(%q)(grain, require "spec.hosts.host", %q)]]):format(
      library .. "/?.so;",
      system.write(system.folder() .. "/chunk", string.dump(fn)),
      folder
   )
   local output, status = system.run("GRAIN_THREADS=2 timeout -s KILL 300 " .. system.lua(code))
   assert(status == 0 and output == "", ("status %d: %s"):format(status, output))
end

local State = {}
State.__index = State

function host.new_state()
   return setmetatable({ pointer = require("states").new() }, State)
end

--- Calls `fn(...)` in the state, on this thread.
function State:run(fn, ...)
   return require("states").run(self.pointer, string.dump(fn), ...)
end

--- Starts the same on a new thread. Returns a function that waits for the result.
function State:start(fn, ...)
   local task = require("states").start(self.pointer, string.dump(fn), ...)
   return function()
      return require("states").join(task)
   end
end

function State:close()
   require("states").close(self.pointer)
end

local function running_threads()
   local command = "cat /proc/%d/task/*/stat 2>/dev/null"
   local count, own = 0, ffi.C.getpid()
   for thread in system.run(command:format(own)):gmatch("(%d+) %b() [RD]") do
      count = count + (tonumber(thread) == own and 0 or 1)
   end
   return count
end

--- Calls `fn` in the child of a fork. Returns a function that waits for it, and gives its status: 0 if it
--- returned, 256 if it raised, or the signal that ended it.
function host.fork(fn)
   -- A child would wait for ever on a lock that another thread held in AddressSanitizer's allocator.
   while os.getenv("GRAIN_SANITIZED") and running_threads() > 0 do
      os.execute("sleep 0.01")
   end
   local child = ffi.C.fork()
   if child == 0 then
      ffi.C.alarm(120)
      local ok, problem = pcall(fn)
      io.stderr:write(ok and "" or tostring(problem))
      ffi.C._exit(ok and 0 or 1)
   end
   return function()
      local status = ffi.new("int[1]")
      assert(ffi.C.waitpid(child, status, 0) == child)
      return status[0]
   end
end

return host
