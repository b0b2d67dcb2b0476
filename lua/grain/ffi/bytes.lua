-- Whole files as bytes or as text, and the bytes of a number.

local C = require "grain.ffi.library"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local state, check = handles.state, handles.check

local bytes = {}

local LONGEST_STRING = 2 ^ 31 - 257

---@param path string
---@return grain.Tensor
function bytes.read(path)
   handles.safe_point()
   check(C.grb_read_bytes(state, path), "read_bytes: " .. path)
   return handles.result(0)
end

--- A file's text in UTF-8, as runtime/io/text.h describes.
---@param who string
---@param path string
---@param encoding? string
---@param most_bytes? integer
---@param has_options? boolean whether the user can set those two, so that a message may suggest it
---@return string
function bytes.read_text(who, path, encoding, most_bytes, has_options)
   ---@type any
   local text = ffi.new("const char *[1]")
   handles.safe_point()
   check(
      C.grb_read_text(state, path, encoding, most_bytes or LONGEST_STRING, has_options == true, text),
      who .. ": " .. path
   )
   local length = handles.result(0):numel()
   if length > LONGEST_STRING then
      errors.raise("%s: %s: its text is larger than the 2 GB that a string can hold", who, path)
   end
   return ffi.string(text[0], length)
end

--- Creates the folders that `path` lies in. A failure shows when the file itself is created.
---@param path string
function bytes.make_folders(path)
   C.grb_make_folders(path)
end

--- Replaces a file, whole or not at all.
---@param who string
---@param path string
---@param content string
---@param make_folders? boolean
function bytes.write(who, path, content, make_folders)
   if make_folders then
      bytes.make_folders(path)
   end
   check(C.grb_write_bytes(state, path, content, #content), who .. ": " .. path)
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
