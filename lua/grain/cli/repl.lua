-- The REPL: reading an entry, running it and printing its results.

local Input = require "grain.cli.repl.input"
local Scanner = require "grain.cli.repl.scanner"
local Session = require "grain.cli.repl.session"
local c_string = require "grain.ffi.c_string"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local grain = require "grain"
local lazy_require = require "grain.core.lazy_require"
local native = require "grain.ffi.native"
local printing = require "grain.core.printing"
local show = require "grain.cli.repl.show"
local signals = require "grain.ffi.signals"
local terminal = require "grain.core.terminal"

local GUIDE = [[
grain, chain, optim and data are loaded. A local lasts from one line to the next.
   ?name        help: ?grain.fit, ?chain.Linear, ?x:sum, ?conv, ?optim
   who()        your variables
   _            the last result; end a line with ; to show none
   %time code   how long the code takes
   !command     run a shell command
   Tab          complete a name, or a file name in a string
   Up, Ctrl-R   recall and search earlier lines
   Ctrl-C       stop what is running, and keep the variables
   Ctrl-D       leave, as does exit]]

--- No statement starts like these, so such a line continues the one before it.
local CONTINUATIONS =
   { "^%s+[:+*/^<>,]", "^%s+%-[^-]", "^%s+[%%=] ", "^%s+%.[.%a_]", "^%s+and%s", "^%s+or%s", "^%s+[=~]=" }

--- An entry is compiled after each of its first lines, so that a mistake is reported at once. After that it
--- is compiled only when it may be whole, or a long one would take quadratic time.
local EAGER_LINES = 100

---@class grain.Repl
---@field session grain.Session
---@field input grain.Input
---@field lines string[] all the code read, so that an error can quote its line
---@field initial_globals table<string, any> the globals that are not the user's
---@field failed? boolean
local Repl = {}
Repl.__index = Repl

--- A loop that LuaJIT has compiled runs no hooks, so Ctrl-C could not stop it. From now on only
--- grain's own Lua is compiled, whose loops end or call ops.
local function interpret_users_code()
   local util = require "jit.util"
   ---@diagnostic disable-next-line: undefined-field
   jit.attach(function(prototype)
      if not errors.is_ours(util.funcinfo(prototype).source) then
         jit.off(prototype)
      end
   end, "bc")
end

--- Sets the globals that the REPL offers. Call it before loading any of the user's code.
---@param is_interactive boolean whether somebody may interrupt the code, and go on
---@return grain.Repl
function Repl.new(is_interactive)
   local self = setmetatable({ session = Session.new(), lines = {} }, Repl)
   _G.grain, _G.chain, _G.optim, _G.data = grain, grain.chain, grain.optim, grain.data
   function _G.who()
      self:who()
   end
   self.initial_globals = check.merge(_G)
   if is_interactive then
      interpret_users_code()
   end
   return self
end

function Repl:who()
   local rows = {}
   for _, name in ipairs(check.names(check.merge(_G, self.session.cells))) do
      local value, is_ours = self.session:get(name), name == "_" or name == "arg"
      if self.session.cells[name] or not (is_ours or rawequal(value, self.initial_globals[name])) then
         rows[#rows + 1] = { name, show.brief(value) }
      end
   end
   for _, line in ipairs(printing.aligned(rows)) do
      print(line)
   end
end

--- Quotes each line that the message names, unless it is the one just typed.
---@param problem string
---@param first integer the entry's first line
function Repl:report(problem, first)
   local paint, lines = terminal.painter(io.stderr), {}
   for line in printing.printable_lines(problem):gmatch("[^\n]+") do
      local number = tonumber(line:match("^input:(%d+):") or line:match("^   from input:(%d+)$"))
      local is_in_sight = self.input.is_terminal and number == first and first == #self.lines
      local code = not is_in_sight and self.lines[number]
      lines[#lines + 1] = paint(line:find("^   from ") and "dim" or "red", line)
      lines[#lines + 1] = code and "      " .. printing.printable_lines(code:match("^%s*(.*)")) or nil
   end
   io.stdout:flush()
   io.stderr:write(table.concat(lines, "\n"), "\n")
   self.input:discard()
   self.failed = true
end

---@param results table packed
local function print_results(results)
   local texts, paint = {}, terminal.painter(io.stdout)
   for i = 1, results.n do
      texts[i] = show.value(results[i], paint, terminal.width())
   end
   print(table.concat(texts, table.concat(texts):find("\n") and "\n" or "\t"))
end

--- The time, after waiting for every GPU in use.
---@return number
local function synchronized_time()
   for device = 0, grain.cuda.device_count() - 1 do
      if grain.cuda.memory(device).peak_bytes > 0 then
         grain.cuda.synchronize(device)
      end
   end
   return native.seconds()
end

--- Returns a function that gives the time since this call, as text.
---@return fun(): string
function Repl.stopwatch()
   local started = synchronized_time()
   return function()
      local seconds = synchronized_time() - started
      local scale = seconds < 1e-3 and 1e6 or seconds < 1 and 1e3 or 1
      return ("%.2f %s"):format(seconds * scale, scale == 1e6 and "us" or scale == 1e3 and "ms" or "s")
   end
end

---@param chunk grain.Chunk
---@param is_silent boolean
---@param is_timed boolean
---@return string? problem
function Repl:evaluate(chunk, is_silent, is_timed)
   local elapsed = is_timed and Repl.stopwatch()
   local results, problem = self.session:run(chunk)
   local time = elapsed and elapsed()
   if results and results[1] ~= nil then
      _G._ = results[1]
   end
   if results and results.n > 0 and not is_silent then
      print_results(results)
   end
   if results and time then
      print(terminal.painter(io.stdout)("dim", "time: " .. time))
   end
   return problem
end

---@param line string?
---@return boolean
local function continues(line)
   for _, pattern in ipairs(CONTINUATIONS) do
      if line and line:find(pattern) then
         return true
      end
   end
   return false
end

--- Compiles an entry as an expression or else as statements, with the session's line numbers.
---@param text string
---@param first integer
---@return grain.Chunk?, string? problem, boolean? is_unfinished
function Repl:compile(text, first)
   local bare = text:gsub(";%s*$", "")
   local is_expression, as_expression = load("return " .. bare)
   if is_expression and load("return f(" .. bare .. "\n)") then
      return self.session:compile(bare, "=input", true, first)
   elseif load(text) then
      return self.session:compile(text, "=input", false, first)
   end
   local _, problem = load(("\n"):rep(first - 1) .. text, "=input")
   return nil, problem, ("%s\n%s\n"):format(problem, as_expression):find("near '<eof>'\n") ~= nil
end

--- Reads on until the entry is whole, and runs it. Ctrl-C abandons it.
---@param line string|false|nil
---@param is_timed boolean
---@return string? problem
function Repl:run_code(line, is_timed)
   local first, scanner = #self.lines + 1, Scanner.new()
   while line do
      self.lines[#self.lines + 1] = line
      scanner:add(line)
      local is_long = #self.lines - first >= EAGER_LINES
      local goes_on = is_long and scanner:is_open() or scanner.code[1] and continues(self.input:peek())
      if not goes_on then
         local text = table.concat(self.lines, "\n", first)
         local chunk, problem, is_unfinished = self:compile(text, first)
         if not is_unfinished then
            return problem or self:evaluate(chunk --[[@as grain.Chunk]], text:find(";%s*$") ~= nil, is_timed)
         end
      end
      line = self.input:read(">> ")
   end
   return line == nil and select(2, self:compile(table.concat(self.lines, "\n", first), first)) or nil
end

---@param topic string
function Repl:help(topic)
   local paint = terminal.painter(io.stdout)
   print(topic == "" and GUIDE or lazy_require("grain.cli.help").text(topic, paint, function(name)
      return self.session:get(name)
   end))
end

---@param line string
---@return string? problem
function Repl:handle_line(line)
   local topic = line:match("^%s*%?%s*(.-)%s*$") or line:match("^%s*([%a_][%w_.:]*)%?%s*$")
   local command, timed = line:match("^%s*[!$](.*)"), line:match("^%s*%%time%s(.*)")
   if topic or (line == "help" and self.session:get(line) == nil) then
      self:help(topic or "")
   elseif command then
      -- LuaJIT reports a death by SIGINT in one of two ways, by how it was built.
      local status, cause = os.execute(c_string("the command", command))
      io.stderr:write((status == 2 or cause == "signal") and "\n" or "")
   elseif line:find("^#!") then
      self.lines[#self.lines + 1] = line
   else
      return self:run_code(((timed or line):gsub("^=", "")), timed ~= nil)
   end
end

--- Runs until the input ends. Returns the exit status, which for piped input tells of any error.
---@return integer
function Repl:run()
   self.input = Input.open(function(text)
      return lazy_require("grain.cli.repl.complete").complete(text, self.session)
   end)
   local is_terminal = self.input.is_terminal
   if is_terminal then
      io.stderr:write(("grain %s. Type ? for help, and Ctrl-D to leave.\n"):format(grain.version))
   end
   while true do
      signals.catch(is_terminal)
      local line, first = self.input:read("> "), #self.lines + 1
      if line == nil or ((line == "exit" or line == "quit") and self.session:get(line) == nil) then
         return self.failed and not is_terminal and 1 or 0
      end
      local _, problem = xpcall(self.handle_line, errors.with_trace, self, line or "")
      local interrupted = signals.was_interrupted()
      if problem then
         io.stderr:write(interrupted and is_terminal and "\n" or "")
         self:report(problem, first)
      end
      if interrupted and not is_terminal then
         signals.die_of("INT")
      end
   end
end

return Repl
