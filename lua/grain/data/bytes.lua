-- A file as its bytes.

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"

--- Reads a file of any size as a uint8 vector, without passing it through Lua's heap.
---@param path string
---@return grain.Tensor
local function read_bytes(path)
   return (bytes.read(check.argument("read_bytes", "path", path, check.path())))
end

return { read_bytes = read_bytes }
