-- Putting any text or bytes safely into a document: HTML, SVG, or the JSON of a notebook.

local escapes = {}

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }

local DIGITS = {}
for digit in ("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"):gmatch(".") do
   DIGITS[#DIGITS + 1] = digit
end

--- Text that HTML or XML shows as it is, in an element or in a quoted attribute.
---@param text string
---@return string
function escapes.xml(text)
   return (text:gsub("[&<>\"']", ENTITIES))
end

--- Base64, with padding and without line breaks.
---@param bytes string
---@return string
function escapes.base64(bytes)
   return (
      bytes:gsub("..?.?", function(group)
         local a, b, c = group:byte(1, 3)
         local number, digits = a * 65536 + (b or 0) * 256 + (c or 0), ""
         for place = 0, 3 do
            digits = digits .. (place > #group and "=" or DIGITS[bit.rshift(number, 18 - 6 * place) % 64 + 1])
         end
         return digits
      end)
   )
end

return escapes
