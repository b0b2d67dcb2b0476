-- Changes to JSON and its like that keep the syntax, which a change of bytes seldom does.

local mutations = {}

local NUMBERS = { 0, 1, 2, 3, -1, -2, 13, 7000, 65536, 2 ^ 31 - 1, 2 ^ 31, 2 ^ 32, 2 ^ 53, 2 ^ 63, 1e300 }
local VALUES = { '"[^"]*"', "'[^']*'", "%b[]", "%b()", "%b{}", "%-?%d[%d.e+]*", "true", "false" }

---@param list any[]
---@return any
function mutations.any(list)
   return list[math.random(#list)]
end

--- The first and last places of a value, at any depth; or nothing.
---@param text string
---@return integer?, integer?
local function any_value(text)
   local pattern, places = mutations.any(VALUES), {}
   local first, last = text:find(pattern)
   while first do
      places[#places + 1] = { first, last }
      first, last = text:find(pattern, text:find("^[[({]", first) and first + 1 or last + 1)
   end
   return unpack(mutations.any(places) or {})
end

--- Repeats a value, or replaces it with another of the text's, an awkward number or one of `words`.
---@param text string
---@param words string[]
---@return string
function mutations.of_value(text, words)
   local first, last = any_value(text)
   if not first then
      return text
   end
   local old, from, to = text:sub(first, last), any_value(text)
   local number = ("%.0f"):format(mutations.any(NUMBERS))
   local new = mutations.any({
      old .. ", " .. old,
      from and text:sub(from, to) or "0.5",
      number,
      old:find("^[-%d]") and number or mutations.any(words),
      mutations.any(words),
   })
   return text:sub(1, first - 1) .. new .. text:sub(last + 1)
end

--- The same for a header that comes after its length, which has `width` bytes and ends at `last`.
---@param bytes string
---@param last integer
---@param width integer
---@param words string[]
---@return string?
function mutations.of_header(bytes, last, width, words)
   local low, high = bytes:byte(last - width + 1, last - width + 2)
   if #bytes < last then
      return nil
   end
   local header_end = last + low + 256 * high
   local header = mutations.of_value(bytes:sub(last + 1, header_end), words)
   local length = string.char(#header % 256, math.floor(#header / 256) % 256) .. ("\0"):rep(width - 2)
   return bytes:sub(1, last - width) .. length .. header .. bytes:sub(header_end + 1)
end

---@param text string
---@return string[]
function mutations.words(text)
   local words = {}
   for word in text:gmatch("%S+") do
      words[#words + 1] = word
   end
   return words
end

return mutations
