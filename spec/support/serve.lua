-- Starts server.lua on a folder, in another process.

local socket = require "socket"
local system = require "spec.support.system"

--- Returns the server's `port`, `ask(path)`, which gives the whole reply to a request, and `stop()`.
return function(folder)
   local pipe = assert(io.popen("luajit spec/support/server.lua " .. system.quote(folder)))
   local server = { port = assert(tonumber(pipe:read())) }

   function server.ask(path)
      local client = assert(socket.connect("127.0.0.1", server.port))
      client:send(("GET %s\r\n\r\n"):format(path))
      return client:receive("*a") or ""
   end

   function server.stop()
      server.ask("/quit")
      pipe:close()
   end

   return server
end
