-- The few things that Lua code needs to know about UTF-8.

local utf8 = {}

--- Matches one character. A stray continuation byte joins the character before it.
utf8.CHARACTER = ".[\128-\191]*"

--- The well-formed characters of two, three and four bytes: no surrogates, and no overlong forms.
local MULTIBYTE = {
   "[\194-\223][\128-\191]",
   "\224[\160-\191][\128-\191]",
   "[\225-\236\238\239][\128-\191][\128-\191]",
   "\237[\128-\159][\128-\191]",
   "\240[\144-\191][\128-\191][\128-\191]",
   "[\241-\243][\128-\191][\128-\191][\128-\191]",
   "\244[\128-\143][\128-\191][\128-\191]",
}

---@param code integer
---@return string
function utf8.encode(code)
   local tail, room = "", 128
   while code >= room do
      tail, code, room = string.char(128 + code % 64) .. tail, math.floor(code / 64), math.min(room / 2, 32)
   end
   return string.char(tail == "" and code or 256 - 2 * room + code) .. tail
end

---@param character string
---@return integer
function utf8.decode(character)
   local code = character:byte() % (#character == 1 and 256 or 2 ^ math.max(7 - #character, 0))
   for i = 2, math.min(#character, 4) do
      code = code * 64 + character:byte(i) % 64
   end
   return code
end

---@param text string
---@return boolean
function utf8.is_valid(text)
   for _, pattern in ipairs(MULTIBYTE) do
      if not text:find("[\128-\255]") then
         return true
      end
      text = text:gsub(pattern, " ")
   end
   return not text:find("[\128-\255]")
end

--- The text with U+FFFD in place of bytes that are no character.
---@param text string
---@return string
function utf8.repaired(text)
   return (
      text:gsub("[\128-\255][\128-\191]*", function(bytes)
         local code = utf8.decode(bytes)
         local is_scalar = code < 0xD800 or (code > 0xDFFF and code <= 0x10FFFF)
         return not (is_scalar and utf8.encode(code) == bytes) and utf8.encode(0xFFFD) or nil
      end)
   )
end

--- Splits off the bytes at the end that only begin a character.
---@param text string
---@return string whole, string unfinished
function utf8.split_unfinished(text)
   local tail = text:sub(-3):match("[\194-\244][\128-\191]*$") or ""
   local lead = tail:byte() or 0
   if #tail >= (lead >= 240 and 4 or lead >= 224 and 3 or 2) then
      return text, ""
   end
   return text:sub(1, #text - #tail), tail
end

return utf8
