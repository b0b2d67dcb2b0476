-- The grain command on a real pseudo-terminal.

local ffi = require "ffi"
local native = require "grain.ffi.native"
local system = require "spec.support.system"

if not pcall(ffi.typeof, "struct spec_poll") then
   ffi.cdef [[
      struct spec_poll { int file; short events, found; };
      int forkpty(int *master, char *name, void *modes, const unsigned short *size);
      int execlp(const char *file, const char *argument, ...);
      int poll(struct spec_poll *files, unsigned long count, int milliseconds);
      long read(int file, void *bytes, size_t count);
      long write(int file, const void *bytes, size_t count);
      int close(int file);
      int waitpid(int process, int *status, int options);]]
end

local C, SECONDS_TO_WAIT = ffi.C, 90
local forkpty = ffi.load("libutil.so.1")
local root = system.run("pwd"):gsub("\n$", "")

local Terminal = {}
Terminal.__index = Terminal

--- Starts `grain ARGUMENTS` in `folder`, which is also its home. `settings` are as `env` takes them.
function Terminal.start(folder, arguments, settings)
   local env = "env --default-signal=INT -u GRAIN_HISTORY HOME=. TERM=xterm NO_COLOR=1 " .. (settings or "")
   local command = ("cd %s && exec %s %s/scripts/grain %s"):format(folder, env, system.quote(root), arguments)
   local master = ffi.new("int[1]")
   local process = forkpty.forkpty(master, nil, nil, ffi.new("unsigned short[4]", 24, 100))
   if process == 0 then
      C.execlp("sh", "sh", "-c", command, nil)
   end
   assert(process > 0, "there is no pseudo-terminal")
   return setmetatable({ master = master[0], process = process, raw = "", unread = "" }, Terminal)
end

function Terminal:type(keys)
   assert(C.write(self.master, keys, #keys) == #keys)
end

--- False once the command has closed the terminal.
function Terminal:receive(deadline)
   assert(native.seconds() < deadline, "timed out; the terminal shows:\n" .. self.raw)
   if C.poll(ffi.new("struct spec_poll", self.master, 1), 1, 100) <= 0 then
      return true
   end
   local bytes = ffi.new("char[4096]")
   local count = tonumber(C.read(self.master, bytes, 4096))
   local text = ffi.string(bytes, math.max(count, 0))
   self.raw, self.unread =
      self.raw .. text, (self.unread .. text):gsub("\r", ""):gsub("\27%[[%d;?]*[%a@]", "")
   return count > 0
end

--- Waits for a pattern, and returns the plain text before it.
function Terminal:expect(pattern)
   local deadline = native.seconds() + SECONDS_TO_WAIT
   while not self.unread:find(pattern) do
      assert(self:receive(deadline), "the command ended; the terminal shows:\n" .. self.raw)
   end
   local first, last = self.unread:find(pattern)
   local before = self.unread:sub(1, first - 1)
   self.unread = self.unread:sub(last + 1)
   return before
end

--- Types keys and Enter, and returns what is printed below the line before the next prompt.
function Terminal:enter(keys)
   self:type(keys .. "\r")
   return self:expect("\n>>? $"):match("\n(.*)") or ""
end

--- Waits for the end, and returns the status as a shell gives it.
function Terminal:finish()
   local deadline = native.seconds() + SECONDS_TO_WAIT
   repeat
   until not self:receive(deadline)
   return self:close()
end

--- Hanging up ends the command.
function Terminal:close()
   if not self.status then
      local status = ffi.new("int[1]")
      C.close(self.master)
      C.waitpid(self.process, status, 0)
      self.status = status[0] % 128 > 0 and 128 + status[0] % 128 or math.floor(status[0] / 256)
   end
   return self.status
end

return Terminal
