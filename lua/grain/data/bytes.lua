-- A file as its bytes.

local check = require "grain.check"
local tables = require "grain.ffi.tables"

--- Reads a file of any size as a uint8 vector, without passing it through Lua's heap.
---@param path string
---@return grain.Tensor
local function read_bytes(path)
   return (tables.read_bytes(check.argument("read_bytes", "path", path, check.path())))
end

return { read_bytes = read_bytes }
