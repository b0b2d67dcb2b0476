-- Converting between table keys and the names of an HDF5 group's members. docs/formats.md gives the rules.

local utf8 = require "grain.text.utf8"

local keys = {}

local WORDS = { [true] = "%true", [false] = "%false", [""] = "%" }
local MEANINGS = { ["%true"] = true, ["%false"] = false, ["%"] = "" }

--- Whether HDF5 can hold a string as text: it is UTF-8, with no zero byte.
---@param text string
---@return boolean
function keys.is_text(text)
   return not text:find("%z") and utf8.is_valid(text)
end

---@param byte string
---@return string
local function escaped(byte)
   return ("%%%02X"):format(byte:byte())
end

--- In HDF5 a slash would start a group, and a zero byte would end the name.
---@param text string
---@return string
function keys.escape(text)
   return (text:gsub(keys.is_text(text) and "[%%/]" or "[%%/%z\128-\255]", escaped))
end

---@param number number
---@return string
local function numeral(number)
   return ("%.17g"):format(number + 0)
end

---@param name string
---@return number?
local function number_named(name)
   local number = tonumber(name)
   return number and number == number and numeral(number) == name and number or nil
end

---@param key string|number|boolean
---@param in_chain boolean?
---@return string
function keys.name_of(key, in_chain)
   if WORDS[key] then
      return WORDS[key]
   elseif type(key) == "number" then
      return numeral(key)
   end
   local name = keys.escape(key --[[@as string]])
   if in_chain then
      return "." .. name
   end
   return (number_named(name) or name:find("^%.")) and name:gsub("^.", escaped) or name
end

--- The key for a name in one of grain's files.
---@param name string
---@return string|number|boolean
function keys.key_of(name)
   if MEANINGS[name] ~= nil then
      return MEANINGS[name]
   end
   return number_named(name) or keys.unescape(name)
end

---@param name string
---@return string
function keys.unescape(name)
   return (name:gsub("%%(%x%x)", function(hex)
      return string.char(tonumber(hex, 16))
   end))
end

return keys
