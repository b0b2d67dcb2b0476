-- A file server on the loopback address, for the download specs. It prints its port, and ends on
-- /quit or after ten minutes without a request. Usage: luajit server.lua FOLDER
--
-- /ROUTE/NAME serves a file. /ROUTE/OWNER/MODEL/resolve/REVISION/NAME serves it as a model hub does, at
-- the commit that the file COMMIT holds. /log gives the requests since the last /log.

local socket = require "socket"
local system = require "spec.support.system"

local server = assert(socket.bind("127.0.0.1", 0))
local port = select(2, server:getsockname())
server:settimeout(600)
print(port)
io.stdout:flush()

local function path_of(name)
   return arg[1] .. "/" .. name
end

--- A hub names a large file by its SHA-256, and a small one as Git does.
local function checksum(name, body)
   local path = system.quote(path_of(name))
   local command = name:find("%.safetensors$") and "sha256sum " .. path
      or ([[(printf 'blob %d\0'; cat %s) | sha1sum]]):format(#body, path)
   return system.run(command):match("^%x+")
end

-- Each route may change the reply, which starts as the whole file.
local routes = { files = function() end }

function routes.absent(reply)
   reply.status = 404
end

function routes.broken(reply, request)
   reply.status = request.method == "GET" and 500 or 200
end

function routes.cut(reply)
   reply.length, reply.body = #reply.body, reply.body:sub(1, #reply.body / 2)
end

function routes.wrong(reply)
   reply.body = "something else"
end

function routes.slow(reply)
   reply.pieces = 20
end

function routes.stalled(reply, request)
   routes.cut(reply)
   reply.stalls = request.method == "GET"
end

function routes.moved(reply, request)
   reply.status, reply.headers = 302, { Location = "/files/" .. request.rest }
end

function routes.looping(reply, request)
   reply.status, reply.headers = 302, { Location = "/looping/" .. request.rest }
end

--- As a hub sends large files: from a store with another host name, and ETags of its own.
function routes.away(reply, request)
   reply.status, reply.headers["X-Linked-ETag"] = 302, reply.headers.ETag
   reply.headers.Location, reply.headers.ETag =
      ("http://localhost:%s/store/%s"):format(port, request.name), nil
end

function routes.store(reply)
   reply.headers.ETag = ('"%s"'):format(("0"):rep(64))
end

function routes.private(reply, request)
   reply.status = request.token == "Bearer sesame" and 200 or 401
end

--- It gives ranges, but never more than a third of the file at once.
function routes.ranges(reply, request)
   local size, first = #reply.body, request.first or 0
   reply.headers["Accept-Ranges"], reply.headers.ETag = "bytes", reply.headers.ETag or '"first"'
   if request.first then
      reply.status = first < size and 206 or 416
      reply.headers["Content-Range"] = ("bytes %d-%d/%d"):format(first, size - 1, size)
   end
   reply.length, reply.body =
      math.max(size - first, 0), reply.body:sub(first + 1, first + math.ceil(size / 3))
end

--- Its file is another once it has been asked for a range.
local has_changed = false
function routes.changing(reply, request)
   has_changed = has_changed or request.first ~= nil
   reply.body = has_changed and reply.body:upper() or reply.body
   if request.first or not has_changed then
      routes.ranges(reply, request)
   end
   reply.headers.ETag = has_changed and '"second"' or '"first"'
end

--- It refuses until a second after it was first asked.
local opens_at
function routes.busy(reply)
   opens_at = opens_at or socket.gettime() + 1
   if socket.gettime() < opens_at then
      reply.status, reply.headers["Retry-After"] = 429, "1"
   end
end

--- As the hub refuses once a quota is spent.
function routes.limited(reply)
   reply.status, reply.headers.RateLimit = 429, '"resolvers";r=0;t=7200'
end

for route, refusal in pairs({
   deleted = { 404, "RepoNotFound" },
   gated = { 403, "GatedRepo", "You are not in the authorized list." },
   norevision = { 404, "RevisionNotFound" },
}) do
   routes[route] = function(reply)
      reply.status, reply.headers =
         refusal[1], { ["X-Error-Code"] = refusal[2], ["X-Error-Message"] = refusal[3] }
   end
end

function routes.closed(reply)
   reply.status, reply.headers["Retry-After"] = 503, "Fri, 01 Jan 2100 00:00:00 GMT"
end

function routes.badtag(reply)
   reply.headers.ETag = '"../../../escaped"'
end

function routes.badcommit(reply)
   reply.headers["X-Repo-Commit"] = "../../../escaped"
end

local function reply_to(request)
   if not (routes[request.route] and io.open(path_of(request.name))) then
      return { status = 404, headers = {}, body = "" }
   end
   local reply = { status = 200, headers = {}, body = system.read(path_of(request.name)) }
   if request.rest:find("/resolve/") then
      reply.headers.ETag = ('"%s"'):format(checksum(request.name, reply.body))
      reply.headers["X-Repo-Commit"] = system.read(path_of("COMMIT"))
   end
   routes[request.route](reply, request)
   return reply
end

local function send(client, reply, with_body)
   local body, pieces = reply.status < 300 and reply.body or "", reply.pieces or 1
   client:send(("HTTP/1.0 %d Status\r\nContent-Length: %d\r\n"):format(reply.status, reply.length or #body))
   for name, value in pairs(reply.headers) do
      client:send(name .. ": " .. value .. "\r\n")
   end
   client:send("\r\n")
   local size = math.ceil(#body / pieces)
   for i = 1, with_body and pieces or 0 do
      client:send(body:sub((i - 1) * size + 1, i * size))
      socket.sleep(i < pieces and 0.025 or 0)
   end
   if reply.stalls then
      client:receive()
   end
end

local function receive(client)
   local method, path = (client:receive() or ""):match("^(%u+) (%S+)")
   local request = { method = method, path = path or "" }
   request.route, request.rest, request.name = request.path:match("^/(%a+)/(.-([%w._-]+))$")
   request.name = request.path:match("/resolve/[^/]+/(.*)") or request.name
   repeat
      local header = client:receive() or ""
      request.token = header:match("^Authorization: (.*)") or request.token
      request.first = tonumber(header:match("^Range: bytes=(%d+)%-")) or request.first
   until header == ""
   return request
end

local log = {}
for client in server.accept, server do
   local request = receive(client)
   if request.path == "/log" then
      client:send(table.concat(log))
      log = {}
   else
      log[#log + 1] = ("%s %s %s%s\n"):format(
         request.method,
         request.path,
         request.token or "-",
         request.first and " from " .. request.first or ""
      )
      send(client, reply_to(request), request.method == "GET")
   end
   client:close()
   if request.path == "/quit" then
      break
   end
end
