-- Measuring, escaping and aligning text for a terminal.

local escape = require "grain.ffi.escape"

local printing = {}

-- Code points that take no column: the blocks of combining marks, the joiners and the variation selectors.
local UNSPACED = "300-36F 1160-11FF 1AB0-1AFF 1DC0-1DFF 200B-200F 20D0-20FF 3099-309A FE00-FE0F FE20-FE2F"
-- Those that take two: Unicode 14's wide and fullwidth characters, which are East Asian scripts and emoji.
local WIDE = [[
   1100-115F 231A-231B 2329-232A 23E9-23EC 23F0 23F3 25FD-25FE 2614-2615 2648-2653 267F 2693 26A1 26AA-26AB
   26BD-26BE 26C4-26C5 26CE 26D4 26EA 26F2-26F3 26F5 26FA 26FD 2705 270A-270B 2728 274C 274E 2753-2755 2757
   2795-2797 27B0 27BF 2B1B-2B1C 2B50 2B55 2E80-303E 3041-3247 3250-4DBF 4E00-A4C6 A960-A97C AC00-D7A3
   F900-FAFF FE10-FE19 FE30-FE6B FF01-FF60 FFE0-FFE6 16FE0-1B2FB 1F004 1F0CF 1F18E 1F191-1F19A 1F200-1F320
   1F32D-1F335 1F337-1F37C 1F37E-1F393 1F3A0-1F3CA 1F3CF-1F3D3 1F3E0-1F3F0 1F3F4 1F3F8-1F43E 1F440
   1F442-1F4FC 1F4FF-1F53D 1F54B-1F54E 1F550-1F567 1F57A 1F595-1F596 1F5A4 1F5FB-1F64F 1F680-1F6C5 1F6CC
   1F6D0-1F6D2 1F6D5-1F6DF 1F6EB-1F6EC 1F6F4-1F6FC 1F7E0-1F7F0 1F90C-1F93A 1F93C-1F945 1F947-1F9FF
   1FA70-1FAFF 20000-3FFFD]]

---@param ranges string
---@param code integer
---@return boolean
local function is_among(ranges, code)
   for first, last in ranges:gmatch("(%x+)%-?(%x*)") do
      if code <= tonumber(last == "" and first or last, 16) then
         return code >= tonumber(first, 16)
      end
   end
   return false
end

--- The width of each character beyond ASCII, found at first use.
---@type table<string, integer>
local widths = setmetatable({}, {
   __index = function(known, character)
      local code = character:byte() % 2 ^ (7 - #character)
      for i = 2, #character do
         code = code * 64 + character:byte(i) % 64
      end
      known[character] = is_among(UNSPACED, code) and 0 or is_among(WIDE, code) and 2 or 1
      return known[character]
   end,
})

--- The columns that UTF-8 text takes, less the codes that colour it.
---@param text string
---@return integer
function printing.width(text)
   local others, width = text:gsub("\27%[[%d;]+m", ""):gsub("[^\128-\255]", "")
   for character in others:gmatch("[\192-\255][\128-\191]?[\128-\191]?[\128-\191]?") do
      width = width + widths[character]
   end
   return width
end

--- Escapes text into one line that is safe for a terminal: control characters, marks that reorder text, and
--- invalid UTF-8 become escapes such as `\027`. All text that grain prints from a file passes through here.
---@param value any
---@return string
function printing.printable(value)
   local text = tostring(value)
   return text:find("[^ -~]") and escape(text) or text
end

--- The same, but it keeps newlines and tabs.
---@param text string
---@return string
function printing.printable_lines(text)
   return (text:gsub("[^\n\t]+", printing.printable))
end

--- A printable Lua literal of a string, on one line.
---@param text string
---@param most? integer bytes, after which it is cut short between two characters
---@return string literal, boolean was_cut
function printing.quoted(text, most)
   local length = math.min(#text, most or #text)
   for _ = 1, 3 do
      length = text:find("^[\128-\191]", length + 1) and length - 1 or length
   end
   local literal = text:sub(1, length):gsub('[\\"]', "\\%0"):gsub("\n", "\\n")
   return '"' .. printing.printable(literal) .. '"', length < #text
end

--- Writes one printable line to standard error.
---@param format string
---@param ... any
function printing.note(format, ...)
   io.stderr:write(printing.printable(format:format(...)) .. "\n")
end

--- Whether grain may print what nobody has asked for: warnings, and the progress of downloads.
printing.is_verbose = os.getenv("GRAIN_VERBOSE") == "1"

--- As `note`, but only if grain is verbose.
---@param format string
---@param ... any
function printing.warn(format, ...)
   if printing.is_verbose then
      printing.note(format, ...)
   end
end

--- Rows of cells as lines, with two spaces between columns. Each cell is made printable.
---@param rows string[][]
---@param first_right? integer the first of the columns that line up on the right
---@return string[]
function printing.aligned(rows, first_right)
   local widest, lines = {}, {}
   for _, row in ipairs(rows) do
      for column, cell in ipairs(row) do
         widest[column] = math.max(widest[column] or 0, printing.width(printing.printable(cell)))
      end
   end
   for i, row in ipairs(rows) do
      local cells = {}
      for column, cell in ipairs(row) do
         cell = printing.printable(cell)
         local gap = (" "):rep(widest[column] - printing.width(cell))
         cells[column] = column >= (first_right or math.huge) and gap .. cell or cell .. gap
      end
      lines[i] = table.concat(cells, "  "):match("^.*[^ ]") or ""
   end
   return lines
end

return printing
