-- Text for figures: making any string safe to show, fitting it to a width, and colouring it.

local printing = require "grain.core.printing"

local text = { width = printing.width }

local CHARACTER = "[^\128-\191][\128-\191]*"

--- One line of valid UTF-8, with escapes for whatever could upset a terminal or an XML parser.
---@param value any
---@return string
function text.clean(value)
   return (printing.printable((tostring(value):gsub("%s", " "))))
end

---@param lines string[]
---@return integer
function text.widest(lines)
   local widest = 0
   for _, line in ipairs(lines) do
      widest = math.max(widest, text.width(line))
   end
   return widest
end

--- Shortens a line to a width, with an ellipsis.
---@param line string
---@param width number
---@return string
function text.cut(line, width)
   if text.width(line) <= width then
      return line
   end
   local taken = 0
   return line:gsub(CHARACTER, function(character)
      taken = taken + text.width(character)
      return taken > width - 1 and ""
   end) .. "…"
end

--- Cuts or pads a line to a width.
---@param line string
---@param width integer
---@param align number 0 for the left, 0.5 for the centre, 1 for the right
---@return string
function text.fit(line, width, align)
   line = text.cut(line, width)
   local spare = width - text.width(line)
   local before = math.floor(spare * align)
   return (" "):rep(before) .. line .. (" "):rep(spare - before)
end

--- Wraps text in a terminal's escape codes, or with no `code` leaves it plain.
---@param code string|false|nil such as "1" for bold
---@param line string
---@return string
function text.styled(code, line)
   return code and ("\27[%sm%s\27[0m"):format(code, line) or line
end

--- The code of a colour, for the foreground (38) or the background (48): exact where the terminal says that
--- it can, and otherwise the nearest of xterm's 256.
---@param layer 38|48
---@param r number from 0 to 255
---@param g number
---@param b number
---@return string
function text.colour(layer, r, g, b)
   local depth = os.getenv("COLORTERM")
   if depth == "truecolor" or depth == "24bit" then
      return ("%d;2;%d;%d;%d"):format(layer, r, g, b)
   elseif math.max(r, g, b) - math.min(r, g, b) < 12 and g > 3 and g < 243 then
      return ("%d;5;%d"):format(layer, 232 + (g - 3) / 10)
   end
   local function level(value) -- among 0, 95, 135, 175, 215 and 255
      return value < 48 and 0 or value < 115 and 1 or math.floor((value - 35) / 40)
   end
   return ("%d;5;%d"):format(layer, 16 + 36 * level(r) + 6 * level(g) + level(b))
end

return text
