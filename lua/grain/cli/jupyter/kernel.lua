-- The Jupyter kernel: answering each request of the messaging protocol.

local Output = require "grain.cli.jupyter.output"
local Repl = require "grain.cli.repl"
local Wire = require "grain.cli.jupyter.wire"
local cells = require "grain.cli.jupyter.cells"
local check = require "grain.core.check"
local complete = require "grain.cli.repl.complete"
local display = require "grain.cli.jupyter.display"
local errors = require "grain.core.errors"
local grain = require "grain"
local json = require "grain.text.json"
local printing = require "grain.core.printing"
local signals = require "grain.ffi.signals"
local utf8 = require "grain.text.utf8"
local zmq = require "grain.ffi.zmq"

--- After an error, the cells that arrive within this many seconds of each other were queued behind it.
local QUEUE_SECONDS = 0.05

---@class grain.Kernel
---@field sockets grain.Sockets
---@field wire grain.Wire
---@field output grain.Output
---@field repl grain.Repl
---@field count integer of the cells that have run
---@field request? grain.Message the latest
---@field is_silent? boolean
---@field is_aborting? boolean
---@field has_ended? boolean
local Kernel = {}
Kernel.__index = Kernel

--- It takes over the globals, and the process's output.
---@param sockets grain.Sockets
---@param key string
---@return grain.Kernel
function Kernel.new(sockets, key)
   local self = setmetatable({ sockets = sockets, wire = Wire.new(key), count = 0 }, Kernel)
   self.output = Output.new(function(kind, content)
      if not self.is_silent then
         self:publish(kind, content)
      end
   end, self.wire.session)
   self.output:capture()
   self.repl = Repl.new(true)
   return self
end

---@param kind string
---@param content table
function Kernel:publish(kind, content)
   self.sockets:send("iopub", self.wire:encode({ kind }, kind, content, self.request))
end

-- Requests -------------------------------------------------------------------------------------

--- Each returns the content of its reply.
---@type table<string, fun(kernel: grain.Kernel, content: table): table>
local answers = {}

function answers.kernel_info_request()
   return {
      protocol_version = Wire.VERSION,
      implementation = "grain",
      implementation_version = grain.version,
      banner = ("grain %s on %s. Type ? for help."):format(grain.version, jit.version),
      language_info = { name = "lua", version = "5.1", mimetype = "text/x-lua", file_extension = ".lua" },
      help_links = json.list({}),
   }
end

---@param content table
---@return string
local function code_of(content)
   return check.argument("jupyter", "code", content.code, check.string())
end

--- An error's content. Lines are numbered through all the cells, so each that it names is quoted.
---@param repl grain.Repl
---@param problem string
---@return table
local function error_content(repl, problem)
   local text, traceback = printing.printable_lines(problem), json.list({})
   for line in text:gmatch("[^\n]+") do
      local code = repl.lines[tonumber(line:match("^input:(%d+):") or line:match("^   from input:(%d+)$"))]
      traceback[#traceback + 1] = line
      traceback[#traceback + 1] = code and "      " .. printing.printable_lines(code:match("^%s*(.*)")) or nil
   end
   local message = traceback[1] or ""
   local name = errors.is_interruption(message) and "Interrupted" or "Error"
   return { ename = name, evalue = message, traceback = traceback }
end

---@param code string
---@return string? problem
function Kernel:execute(code)
   local results, problem = cells.run(self.repl, code)
   for i = 1, results and results.n or 0 do
      local data = display.bundle(assert(results)[i], false)
      self.output:flush(true)
      self.output.publish("execute_result", { execution_count = self.count, data = data, metadata = {} })
   end
   return problem
end

function answers.execute_request(kernel, content)
   local code = code_of(content)
   if kernel.is_aborting then
      return { status = "aborted" }
   end
   kernel.is_silent = content.silent == true
   kernel.count = kernel.count + ((kernel.is_silent or content.store_history == false) and 0 or 1)
   kernel.output.publish("execute_input", { code = utf8.repaired(code), execution_count = kernel.count })
   signals.catch(true)
   local _, problem = xpcall(kernel.execute, errors.with_trace, kernel, code)
   signals.was_interrupted()
   kernel.output:flush(true)
   local failure = problem and error_content(kernel.repl, problem)
   if failure then
      kernel.output.publish("error", failure)
   end
   kernel.is_aborting = problem ~= nil and not kernel.is_silent and content.stop_on_error ~= false
   kernel.is_silent = false
   local reply = { execution_count = kernel.count, user_expressions = {}, payload = json.list({}) }
   return check.merge(reply, failure or {}, { status = failure and "error" or "ok" })
end

---@param text string
---@return integer
local function characters(text)
   return (select(2, text:gsub(utf8.CHARACTER, "")))
end

--- The code on each side of the cursor, whose position counts characters.
---@param content table
---@return string, string
local function around_cursor(content)
   local code, length = code_of(content), 0
   local left = check.argument("jupyter", "cursor_pos", content.cursor_pos, check.whole(#code))
   for character in code:gmatch(utf8.CHARACTER) do
      length, left = length + (left > 0 and #character or 0), left - 1
   end
   return code:sub(1, length), code:sub(length + 1)
end

function answers.complete_request(kernel, content)
   local before = around_cursor(content)
   local ok, word, found = pcall(complete.candidates, before:match("[^\n]*$"), kernel.repl.session)
   local matches, cursor = json.list({}), characters(before)
   for i, match in ipairs(ok and found or {}) do
      matches[i] = utf8.repaired(match)
   end
   local start = cursor - (ok and characters(word) or 0)
   return { matches = matches, cursor_start = start, cursor_end = cursor, metadata = {} }
end

--- Help on the name at the cursor, or else on the call that the cursor is in.
function answers.inspect_request(kernel, content)
   local before, after = around_cursor(content)
   local line = before:match("[^\n]*$")
   local name = (line:match("[%w_.:]*$") .. after:match("^[%w_]*")):match("^[%a_].*")
      or line:gsub("%b()", ""):match("([%a_][%w_.:]*)%s*%([^(]*$")
   local text = name and cells.help(kernel.repl, name)
   local is_found = text ~= nil and not text:find("^There is no help")
   return { found = is_found, data = { ["text/plain"] = is_found and text or nil }, metadata = {} }
end

function answers.is_complete_request(kernel, content)
   local status = cells.completeness(kernel.repl, code_of(content))
   return { status = status, indent = status == "incomplete" and "   " or nil }
end

function answers.history_request()
   return { history = json.list({}) }
end

function answers.comm_info_request()
   return { comms = {} }
end

--- Jupyter interrupts with a signal. A kernel that can read this request has nothing to stop.
function answers.interrupt_request()
   return {}
end

function answers.shutdown_request(kernel, content)
   kernel.has_ended = true
   return { restart = content.restart == true }
end

-- Serving --------------------------------------------------------------------------------------

--- Answers one message. One that is not signed with the key, or is damaged, is dropped.
---@param channel "shell"|"control"
---@param frames string[]
function Kernel:handle(channel, frames)
   local request, problem = self.wire:decode(frames)
   if not request then
      return self.output:log("dropped a message, because " .. problem)
   end
   local kind = request.header.msg_type
   self.request = request
   self:publish("status", { execution_state = "busy" })
   if answers[kind] then
      local ok, reply = pcall(answers[kind], self, request.content)
      reply = ok and reply or check.merge(error_content(self.repl, tostring(reply)), { status = "error" })
      reply.status = reply.status or "ok"
      self.sockets:send(
         channel,
         self.wire:encode(request.identities, (kind:gsub("request$", "reply")), reply, request)
      )
   end
   self:publish("status", { execution_state = "idle" })
end

--- Serves until Jupyter says to stop, or until the Jupyter that started the kernel has gone.
function Kernel:run()
   local parent = os.getenv("JPY_PARENT_PID") and zmq.parent_process()
   signals.catch(true)
   self:publish("status", { execution_state = "starting" })
   while not self.has_ended and (not parent or parent == zmq.parent_process()) do
      local channel, frames = self.sockets:receive(self.is_aborting and QUEUE_SECONDS or 1)
      signals.was_interrupted() -- with no cell running, it means nothing
      if channel then
         self:handle(channel, frames --[[@as string[] ]])
      else
         self.is_aborting = false
      end
   end
end

return Kernel
