-- The IDX format.

local check = require "grain.core.check"
local native = require "grain.ffi.native"

--- Reads an IDX file, gzipped or not, as a tensor of its own dtype.
---@param path string
---@return grain.Tensor
local function read_idx(path)
   return (native.read_idx(check.argument("read_idx", "path", path, check.path())))
end

return { read_idx = read_idx }
