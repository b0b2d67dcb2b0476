-- The Jupyter kernel: answering each request of the messaging protocol.

local Output = require "grain.cli.jupyter.output"
local Repl = require "grain.cli.repl"
local Wire = require "grain.cli.jupyter.wire"
local cells = require "grain.cli.jupyter.cells"
local check = require "grain.core.check"
local complete = require "grain.cli.repl.complete"
local display = require "grain.cli.jupyter.display"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local grain = require "grain"
local json = require "grain.text.json"
local native = require "grain.ffi.native"
local printing = require "grain.core.printing"
local signals = require "grain.ffi.signals"
local utf8 = require "grain.text.utf8"
local zmq = require "grain.ffi.zmq"

--- A cell's error is held back until no other cell has arrived for this many seconds.
local QUEUE_SECONDS = 0.05

---@class grain.Kernel
---@field sockets grain.Sockets
---@field wire grain.Wire
---@field output grain.Output
---@field repl grain.Repl
---@field count integer of the cells that have run
---@field request? grain.Message the latest
---@field is_silent? boolean
---@field queue grain.Message[] those that arrived before the client could know of a cell's error
---@field has_ended? boolean
local Kernel = {}
Kernel.__index = Kernel

--- It takes over the globals, and the process's output.
---@param sockets grain.Sockets
---@param key string
---@return grain.Kernel
function Kernel.new(sockets, key)
   local self = setmetatable({ sockets = sockets, wire = Wire.new(key), count = 0, queue = {} }, Kernel)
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

--- The next message, if one comes in time. One that is not signed with the key, or is damaged, is dropped.
---@param seconds number
---@return grain.Message?
function Kernel:receive(seconds)
   local channel, frames = self.sockets:receive(seconds)
   signals.was_interrupted() -- with no cell running, it means nothing
   if not channel then
      return nil
   end
   local message, problem = self.wire:decode(frames --[[@as string[] ]])
   if not message then
      return self.output:log("dropped a message, because " .. problem)
   end
   message.channel = channel
   return message
end

--- Takes in the requests that wait behind a cell that has failed. The client has not heard of the error yet,
--- so nothing that it sends in answer to that is among them.
function Kernel:abort_waiting_cells()
   local deadline = native.seconds() + QUEUE_SECONDS
   repeat
      local message = self:receive(math.max(deadline - native.seconds(), 0))
      if message and message.header.msg_type == "execute_request" then
         message.is_aborted, deadline = true, native.seconds() + QUEUE_SECONDS
      end
      self.queue[#self.queue + 1] = message
   until not message and native.seconds() >= deadline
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

---@param repl grain.Repl
---@param problem any
---@return table
local function error_reply(repl, problem)
   return check.merge(error_content(repl, tostring(problem)), { status = "error" })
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

--- The value or the error of each expression that the client has sent with a cell.
---@param repl grain.Repl
---@param expressions any
---@return table
local function evaluate_all(repl, expressions)
   local replies = {}
   for name, code in entries(check.is_plain(expressions) and expressions or {}) do
      local ok, data = pcall(function()
         local value, problem = cells.evaluate(repl, check.argument("jupyter", name, code, check.string()))
         return display.bundle(errors.propagate(not problem, problem or value), false)
      end)
      replies[name] = ok and { status = "ok", data = data, metadata = {} } or error_reply(repl, data)
   end
   return replies
end

function answers.execute_request(kernel, content)
   if kernel.request.is_aborted then
      return { status = "aborted" }
   end
   local code = code_of(content)
   kernel.is_silent = content.silent == true
   kernel.count = kernel.count + ((kernel.is_silent or content.store_history == false) and 0 or 1)
   kernel.output.publish("execute_input", { code = utf8.repaired(code), execution_count = kernel.count })
   signals.catch(true)
   local _, problem = xpcall(kernel.execute, errors.with_trace, kernel, code)
   local values = not problem and evaluate_all(kernel.repl, content.user_expressions)
   signals.was_interrupted()
   kernel.output:flush(true)
   if problem then
      if not kernel.is_silent and content.stop_on_error ~= false then
         kernel:abort_waiting_cells()
      end
      kernel.output.publish("error", error_content(kernel.repl, problem))
   end
   kernel.is_silent = false
   return problem and error_reply(kernel.repl, problem)
      or { user_expressions = values, payload = json.list({}) }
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

---@param request grain.Message
function Kernel:reply_to(request)
   local kind = request.header.msg_type
   ---@type boolean, any
   local ok, reply = false, request.problem
   if not request.problem then
      ok, reply = pcall(answers[kind], self, request.content)
   end
   reply = check.merge({ status = "ok" }, ok and reply or error_reply(self.repl, reply))
   reply.execution_count = kind == "execute_request" and self.count or nil
   local frames = self.wire:encode(request.identities, (kind:gsub("request$", "reply")), reply, request)
   self.sockets:send(request.channel, frames)
end

---@param request grain.Message
function Kernel:handle(request)
   local kind, comm = request.header.msg_type, request.content.comm_id
   self.request = request
   self:publish("status", { execution_state = "busy" })
   if answers[kind] then
      self:reply_to(request)
   elseif kind == "comm_open" and type(comm) == "string" then -- as for a widget, of which there are none
      self:publish("comm_close", { comm_id = comm, data = {} })
   end
   self:publish("status", { execution_state = "idle" })
end

--- Serves until Jupyter says to stop, or until the Jupyter that started the kernel has gone.
function Kernel:run()
   local parent = os.getenv("JPY_PARENT_PID") and zmq.parent_process()
   signals.catch(true)
   self:publish("status", { execution_state = "starting" })
   while not self.has_ended and (not parent or parent == zmq.parent_process()) do
      local request = table.remove(self.queue, 1) or self:receive(1)
      if request then
         self:handle(request)
      end
   end
end

return Kernel
