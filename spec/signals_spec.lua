local system = require "spec.support.system"

-- Under plain luajit. `send` signals the process itself.
local PRELUDE = [[
   local ffi, signals = require "ffi", require "grain.ffi.signals"
   ffi.cdef "int raise(int);"
   local function send(name) ffi.C.raise(name == "INT" and 2 or 15) end
]]

local function run(code)
   local output, status = system.run("env --default-signal=INT " .. system.lua(PRELUDE .. code))
   return (output:gsub("%(command line%):%d+: ", ""):gsub("Terminated\n", "")), status
end

describe("deferring signals", function()
   it("notes Ctrl-C, lets ops go on, and delivers it as an error", function()
      local output = run([[
         print(signals.deferring(function(n)
            local before = signals.pending()
            send("INT")
            return before, signals.pending(), grain.ones(n):sum():item()
         end, 3))
         print(pcall(signals.deliver, signals.pending()))
         print(signals.pending())]])
      assert.equal("nil\tINT\t3\nfalse\tinterrupted\nnil\n", output)
   end)

   it("ends the process by SIGTERM only on delivery, with its output flushed", function()
      local code = [[
         signals.deferring(signals.deferring, send, "TERM")
         print(signals.pending())
         signals.deliver("TERM")
         print("survived")]]
      assert.same({ "TERM\n", 143 }, { run(code) })
   end)

   it("interrupts at a second Ctrl-C, and only once", function()
      local output = run([[
         print(pcall(signals.deferring, function() send("INT") send("INT") print("survived") end))
         print(signals.pending(), grain.ones(2):sum():item())]])
      assert.equal("false\tinterrupted\nnil\t2\n", output)
   end)

   it("restores the handlers, after an error too", function()
      assert.same({ "", 143 }, { run([[pcall(signals.deferring, error) send("TERM") print("survived")]]) })
   end)
end)
