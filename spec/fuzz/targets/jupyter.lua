-- A Jupyter connection file, and a message to the kernel. No socket is opened, and no cell's code is run.

local Kernel = require "grain.cli.jupyter.kernel"
local Output = require "grain.cli.jupyter.output"
local Repl = require "grain.cli.repl"
local Session = require "grain.cli.repl.session"
local Wire = require "grain.cli.jupyter.wire"
local cells = require "grain.cli.jupyter.cells"
local command = require "grain.cli.jupyter"
local grain = require "grain"
local json = require "grain.text.json"
local mutations = require "spec.fuzz.mutations"
local signals = require "grain.ffi.signals"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"
local zmq = require "grain.ffi.zmq"

local KEYS = mutations.words [=[
   code cursor_pos msg_type silent store_history stop_on_error restart comm_id user_expressions key ip
   transport
]=]
local WORDS = mutations.words [=[
   "execute_request" "complete_request" "inspect_request" "is_complete_request" "shutdown_request" "ipc" "?"
   "x:" "x.%" "x[1]." "grain.fit(" "é.é" "\u001bLJ" "--[[" "\"a" "x:sum(x," "grain.chain.Linear" "a..b"
   "x.shape." 65536
]=]

local x = grain.ones(2)

local jupyter = {}

function jupyter.seeds()
   local seeds, connection =
      {}, { ip = "127.0.0.1", transport = "tcp", key = "a", signature_scheme = "hmac-sha256" }
   for i, channel in ipairs({ "shell", "control", "iopub", "stdin", "hb" }) do
      connection[channel .. "_port"] = i
   end
   for kind in ("complete inspect execute is_complete kernel_info"):gmatch("%S+") do
      seeds[#seeds + 1] = json.format("seed", {
         connection = connection,
         header = { msg_type = kind .. "_request", msg_id = "1" },
         content = { code = "local a = 1\nx:sum(", cursor_pos = 16 },
      })
   end
   return seeds
end

local function refuse_to_open()
   support.fail("the fuzzer opens no sockets")
end

--- A kernel that gets one message, and leaves the process's globals and output alone.
local function new_kernel(parts, replies)
   local kernel = { wire = Wire.new("key"), count = 0, sockets = {}, queue = {} }
   kernel.repl = setmetatable({ session = Session.new(), lines = {} }, Repl)
   kernel.repl.session.cells = {
      x = function()
         return x
      end,
      grain = function()
         return grain
      end,
   }
   kernel.output = Output.new(function(kind, content)
      kernel:publish(kind, content)
   end, "session")
   function kernel.output.log() end
   function kernel.execute(_, code)
      cells.split(code)
   end
   function kernel.repl.session.run()
      return { n = 0 }
   end
   function kernel.sockets.receive()
      local is_first = not kernel.has_ended
      kernel.has_ended = true
      return is_first and "shell" or nil,
         { "client", "<IDS|MSG>", kernel.wire:signature(parts), unpack(parts) }
   end
   function kernel.sockets.send(_, _, frames)
      replies[#replies + 1] = json.parse("reply", frames[#frames])
   end
   return setmetatable(kernel, Kernel)
end

--- A message is dropped, or else answered; and the kernel does not raise.
function jupyter.run(input)
   local parts, replies = support.folder_of(input) or { connection = input, content = input }, {}
   local words = { "kernel", system.write(support.PATH, parts.connection or "") }
   support.with({ { zmq, "open", refuse_to_open } }, support.try, command, words, "luajit")
   local header = parts.header or '{"msg_type": "complete_request"}'
   local kernel = new_kernel({ header, "{}", "{}", parts.content or "" }, replies)
   support.with({ { signals, "catch", function() end } }, Kernel.run, kernel)
   assert(
      replies[#replies].execution_state ~= "busy" and replies[#replies].execution_state,
      "the kernel stays busy"
   )
   for _, reply in ipairs(replies) do
      assert(not (reply.evalue or ""):find("^[^ ]*grain/[%w_/]+%.lua:%d"), reply.evalue)
   end
end

function jupyter.mutate(input)
   return mutations.of_document(input, KEYS, WORDS)
end

return jupyter
