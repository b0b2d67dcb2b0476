-- Text as a terminal shows it.

local printing = {}

--- The count of UTF-8 characters, less the codes that colour them.
---@param text string
---@return integer
function printing.width(text)
   return select(2, text:gsub("\27%[[%d;]+m", ""):gsub("[^\128-\191]", ""))
end

--- Text from a file must not steer the terminal, so its control characters are escaped.
---@param text any
---@return string
function printing.printable(text)
   return (tostring(text):gsub("%c", function(byte)
      return ("\\%03d"):format(byte:byte())
   end))
end

return printing
