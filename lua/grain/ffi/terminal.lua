-- The terminal, on Lua values.

local C = require "grain.ffi.library"

local terminal = {}

---@param file any
---@return boolean
function terminal.is_terminal(file)
   return io.type(file) == "file" and C.grb_is_terminal(file)
end

return terminal
