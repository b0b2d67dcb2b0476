-- Changes to JSON and other formats that keep the syntax, which a change of bytes seldom does.

local check = require "grain.core.check"
local exchange = require "spec.exchange.support"
local json = require "grain.text.json"

local mutations = {}

local NUMBERS = { 0, 1, 2, 3, -1, -2, 13, 7000, 65536, 2 ^ 31 - 1, 2 ^ 31, 2 ^ 32, 2 ^ 53, 2 ^ 63, 1e300 }
local FIELDS = { 0, 1, 2, 3, 6, 7, 17, 24, 49, 64, 1025, 65534, 2 ^ 20 + 1, 2 ^ 31 - 1, 2 ^ 31, 2 ^ 32 - 1 }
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

--- Values of every type, for any place in a document.
local JUNK =
   [=[[null, true, false, 0, 1, -1, 0.5, 1e-300, NaN, Infinity, "", "a", "%s%n", "a\u0000b", "../a", [],
   {}, [null], [[]], [0], [-1], [1e9], [0.5], ["a"], [true], [null, 1], [[1, 2]], [{}], {"a": 1}, {"0": {}},
   {"": null}, {"NaN": "a"}]]=]

--- A table in a document, and one of its keys if it has any. Tables near the root are the likeliest, so a
--- vocabulary does not crowd out the settings.
---@param holder table
---@return table, any
local function any_place(holder)
   local key = holder[1] ~= nil and math.random(#holder) or mutations.any(check.names(holder))
   if type(holder[key]) == "table" and math.random(8) > 1 then
      return any_place(holder[key])
   end
   return holder, key
end

--- Removes, adds or replaces one value of a JSON document. An added key is one of `keys`, and a new value may
--- be one of `words`.
---@param text string
---@param keys string[]
---@param words string[] in JSON
---@return string?
function mutations.of_document(text, keys, words)
   local ok, root = pcall(json.parse, "document", text)
   if not ok or type(root) ~= "table" then
      return nil
   end
   local holder, key = any_place(root)
   local donor, donors_key = any_place(json.parse("document", text))
   if key == nil or type(key) == "string" and math.random(3) == 1 then
      key = mutations.any(keys)
   end
   local old, small = holder[key], math.random(0, 20)
   local choices = {
      json.parse("junk", JUNK)[math.random(32)],
      json.parse("word", mutations.any(words)),
      mutations.any(NUMBERS),
      type(old) == "number" and old * mutations.any({ 0.5, 2 }) or type(old) == "boolean" and not old,
      type(old) == "string" and old:sub(1, small) .. old:sub(small + 2) or small,
      donor[donors_key],
      { old },
   }
   holder[key] = choices[math.random(8)]
   if holder[key] == nil and math.random(2) == 1 then
      json.set_null(holder, key)
   end
   local is_written, changed = pcall(json.format, "document", root)
   return is_written and changed or nil
end

--- Replaces one match of a pattern with one of `words`, or puts the word beside it.
---@param text string
---@param pattern string
---@param words string[]
---@return string
function mutations.of_match(text, pattern, words)
   local left = math.random(math.max(select(2, text:gsub(pattern, "")), 1))
   return (
      text:gsub(pattern, function(old)
         left = left - 1
         local word = left == 0 and mutations.any(words)
         return word and mutations.any({ word, word, old .. word, word .. old })
      end)
   )
end

--- Overwrites a number in a binary header, in either byte order.
---@param bytes string
---@param last integer the last place that it may follow
---@return string
function mutations.of_field(bytes, last)
   local field = exchange.bytes(mutations.any(FIELDS), mutations.any({ 1, 2, 4 }))
   local at = math.random(4, math.max(last, 4))
   return bytes:sub(1, at) .. mutations.any({ field, field:reverse() }) .. bytes:sub(at + #field + 1)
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
