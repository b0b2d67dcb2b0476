-- The terminal's width and colours, and progress bars.

local native = require "grain.ffi.native"

local terminal = { is_terminal = require("grain.ffi.terminal").is_terminal }

local STYLES = { bold = 1, dim = 2, red = 31, green = 32, yellow = 33, cyan = 36 }

--- The columns of the terminal, or 80 without one.
---@return integer
function terminal.width()
   return native.terminal_width() or 80
end

--- The width of standard error, if it is a terminal on which `ERASE_LINE` works.
---@return integer?
function terminal.live_width()
   return os.getenv("TERM") ~= "dumb" and native.terminal_width() or nil
end

terminal.ERASE_LINE = "\r\27[K"

--- A progress bar, as in "[====  ]".
---@param share number from 0 to 1
---@param cells integer
---@return string
function terminal.bar(share, cells)
   local filled = math.floor(share * cells)
   return "[" .. ("="):rep(filled) .. (" "):rep(cells - filled) .. "]"
end

--- Whether to write colour to a file: only to a terminal that has it, and never under NO_COLOR.
---@param file file*
---@return boolean
function terminal.colour(file)
   return terminal.is_terminal(file) and (os.getenv("NO_COLOR") or "") == "" and os.getenv("TERM") ~= "dumb"
end

---@alias grain.Paint fun(style: "bold"|"dim"|"red"|"green"|"yellow"|"cyan", text: string): string

--- A function that styles text for a file, or leaves it plain.
---@param file file*
---@return grain.Paint
function terminal.painter(file)
   local colour = terminal.colour(file)
   return function(style, text)
      return colour and ("\27[%dm%s\27[0m"):format(STYLES[style], text) or text
   end
end

return terminal
