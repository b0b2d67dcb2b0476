-- The runtime's escaping of text for a terminal, which runtime/core/printable.h describes.

local C = require "grain.ffi.library"
local ffi = require "ffi"

---@param text string
---@return string
return function(text)
   local room = 4 * #text + 1
   local out = ffi.new("char[?]", room)
   return ffi.string(out, C.grb_printable(out, room, text, #text))
end
