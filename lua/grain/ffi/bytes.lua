-- Plain bytes: those of a whole file, and those of a number.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local state, check = handles.state, handles.check

local bytes = {}

---@param path string
---@return grain.Tensor
function bytes.read(path)
   handles.safe_point()
   check(C.grb_read_bytes(state, path), "read_bytes: " .. path)
   return handles.result(0)
end

--- Replaces a file, whole or not at all.
---@param who string
---@param path string
---@param content string
---@param make_folders? boolean
function bytes.write(who, path, content, make_folders)
   check(C.grb_write_bytes(state, path, content, #content, make_folders == true), who .. ": " .. path)
end

--- A number's bytes as a C type, the least significant first.
---@param ctype "float"|"double"|"uint64_t"|"int32_t"
---@param number number
---@return string
function bytes.little_endian(ctype, number)
   local native = ffi.string(ffi.new(ctype .. "[1]", number), ffi.sizeof(ctype))
   return ffi.abi("le") and native or native:reverse()
end

return bytes
