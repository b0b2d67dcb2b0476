-- The sockets of a Jupyter kernel, and the signatures of its messages.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local zmq = {}

local CHANNELS = { shell = C.GR_SHELL, control = C.GR_CONTROL, iopub = C.GR_IOPUB }

--- Raises C's error, if there is one.
---@generic T
---@param result? T
---@return T
local function checked(result)
   handles.check(C.gr_failed() and -1 or 0, "jupyter")
   return result
end

---@type any
local module = checked(C.grb_zmq())

--- HMAC-SHA256, in hexadecimal.
---@param key string
---@param text string
---@return string
function zmq.sign(key, text)
   local hex = ffi.new("char[?]", C.GR_HMAC_TEXT)
   checked(module.sign(key, #key, text, #text, hex))
   return ffi.string(hex)
end

---@return integer
function zmq.parent_process()
   return C.grb_parent_process()
end

---@class grain.Sockets
---@field pointer any
local Sockets = {}
Sockets.__index = Sockets

---@param addresses string[] of the shell, control, iopub, stdin and heartbeat channels
---@return grain.Sockets
function zmq.open(addresses)
   local pointer = checked(module.open(ffi.new("const char *[?]", C.GR_CHANNELS, addresses)))
   return setmetatable({ pointer = pointer }, Sockets)
end

--- The next request's channel and frames; or nil after so many seconds, or a signal.
---@param seconds number
---@return "shell"|"control"|nil, string[]?
function Sockets:receive(seconds)
   local channel = module.wait(self.pointer, seconds * 1000)
   if channel < 0 then
      return nil
   end
   ---@type any, any, string[]
   local size, more, frames = ffi.new("size_t[1]"), ffi.new("bool[1]"), {}
   repeat
      local frame = checked(module.receive(self.pointer, channel, size, more))
      frames[#frames + 1] = ffi.string(frame, size[0])
   until not more[0]
   return channel == CHANNELS.shell and "shell" or "control", frames
end

---@param channel "shell"|"control"|"iopub"
---@param frames string[]
function Sockets:send(channel, frames)
   for i, frame in ipairs(frames) do
      checked(module.send(self.pointer, CHANNELS[channel], frame, #frame, i < #frames))
   end
end

--- Waits up to a second for what is still to be sent.
function Sockets:close()
   module.close(self.pointer)
   self.pointer = nil
end

return zmq
