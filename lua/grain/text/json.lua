-- JSON as Python reads and writes it, to and from plain Lua values.
--
-- Lua has no null, one kind of table and one kind of number. So a table that is parsed gets a note of what
-- its values cannot show, and writing that table, changed or not, gives them back as they were.
--
-- Jansson, which reads grain's own files, refuses NaN, long integers and a key with a NUL, all of which
-- published models have.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local next = require "grain.core.next"
local utf8 = require "grain.text.utf8"

local json = {}

local DEEPEST, EXACT = 500, 2 ^ 53

--- What a table was in JSON. By key, `forms` has NULL, FLOAT for a float that is whole, or the digits of an
--- integer that a Lua number has to round.
---@type table<table, { is_list?: boolean, forms: table<string|integer, any> }>
local notes = setmetatable({}, { __mode = "k" })
local NULL, FLOAT = {}, {}

---@param holder table
---@return table
local function note_of(holder)
   notes[holder] = notes[holder] or { forms = {} }
   return notes[holder]
end

-- Parsing --------------------------------------------------------------------------------------

---@class grain.JsonParser
---@field who string
---@field text string
---@field null any what stands for null
---@field line? integer the text's number, if it is one line of a JSON Lines file
---@field keys? table<table, string[]|integer> where to note each table's keys
---@field never_rounds? boolean
local Parser = {}
Parser.__index = Parser

local QUOTE, COMMA, COLON, BACKSLASH, OPEN_LIST, OPEN_OBJECT = ('",:\\[{'):byte(1, 6)
local UNESCAPED =
   { ['"'] = '"', ["\\"] = "\\", ["/"] = "/", b = "\b", f = "\f", n = "\n", r = "\r", t = "\t" }
local WORDS =
   { ["true"] = true, ["false"] = false, NaN = 0 / 0, Infinity = math.huge, ["-Infinity"] = -math.huge }

---@param at integer
---@param problem string
---@return any
function Parser:fail(at, problem)
   local before = self.text:sub(1, at - 1)
   local line = (self.line or 1) + select(2, before:gsub("\n", ""))
   local column = before:reverse():find("\n", 1, true) or at
   if at > #self.text and self.line then
      problem = "the line ends too soon; for a value of several lines, use read_json"
   elseif at > #self.text then
      problem = self.text:find("%S") and "it is truncated, and ends too soon" or "it is empty"
   end
   errors.raise("%s: invalid JSON at line %d, column %d: %s", self.who, line, column, problem)
end

--- The place and the value of the next byte that is not white space.
---@param at integer
---@return integer, integer?
function Parser:skip(at)
   local text = self.text
   local byte = text:byte(at)
   if byte and byte <= 32 then
      at = text:match("^[ \t\r\n]*()", at)
      byte = text:byte(at)
   end
   return at, byte
end

--- Half of a surrogate pair is no character, and becomes U+FFFD.
---@param at integer of the backslash
---@return string, integer
function Parser:escape(at)
   local digits = self.text:match("^u(%x%x%x%x)", at + 1)
   if not digits then
      return UNESCAPED[self.text:sub(at + 1, at + 1)] or self:fail(at + 1, "an unknown escape"), at + 2
   end
   local code = tonumber(digits, 16)
   local low = code >= 0xd800 and code < 0xdc00 and self.text:match("^\\u([dD][c-fC-F]%x%x)", at + 6)
   if low then
      return utf8.encode(0x10000 + (code - 0xd800) * 1024 + tonumber(low, 16) - 0xdc00), at + 12
   end
   return utf8.encode(code >= 0xd800 and code < 0xe000 and 0xfffd or code), at + 6
end

---@param at integer just after the opening quote
---@return string, integer
function Parser:string(at)
   local text, parts = self.text, nil
   while true do
      local stop = text:match('^[^%z\1-\31"\\]*()', at)
      local byte, part = text:byte(stop), text:sub(at, stop - 1)
      if byte == QUOTE then
         return parts and table.concat(parts) .. part or part, stop + 1
      elseif byte ~= BACKSLASH then
         self:fail(stop, "a string holds a line end or another control character")
      end
      parts = parts or {}
      parts[#parts + 1] = part
      part, at = self:escape(stop)
      parts[#parts + 1] = part
   end
end

--- A number, true, false or null.
---@param at integer
---@return any value, integer after, any form
function Parser:word(at)
   local word, after = self.text:match("^([%w.+-]*)()", at)
   if word:find("^%-?%d+$") and not word:find("^%-?0%d") then
      local number = tonumber(word) --[[@as number]]
      local digits = math.abs(number) >= EXACT and word or nil
      local as_text = digits and self.never_rounds and ("%.0f"):format(number) ~= digits
      return as_text and digits or number, after, digits
   elseif word == "null" then
      return self.null, after, NULL
   elseif WORDS[word] ~= nil then
      return WORDS[word], after
   end
   local is_float = word:find("^%-?%d+%.%d+$")
      or word:find("^%-?%d+%.%d+[eE][+-]?%d+$")
      or word:find("^%-?%d+[eE][+-]?%d+$")
   local number = is_float and not word:find("^%-?0%d") and tonumber(word)
      or self:fail(at, "a value belongs here")
   return number, after, number % 1 == 0 and FLOAT or nil
end

---@param start integer just after the opening bracket
---@param opening integer
---@param depth integer
---@return table, integer
function Parser:table(start, opening, depth)
   local holder, count, closing = {}, 0, opening + 2
   local order = self.keys and {}
   local at, byte = self:skip(start)
   while byte ~= closing or count > 0 do
      count = count + 1
      local key = count ---@type string|integer
      if opening == OPEN_OBJECT then
         at, byte = self:skip(at)
         key, at =
            self:string(byte == QUOTE and at + 1 or self:fail(at, "a key in double quotes belongs here"))
         at, byte = self:skip(at)
         at = byte == COLON and at + 1 or self:fail(at, "a colon belongs here")
      end
      local value, after, form = self:value(at, depth + 1)
      holder[key] = value
      if order then
         order[count] = key
      end
      if form then
         note_of(holder).forms[key] = form
      end
      at, byte = self:skip(after)
      if byte == closing then
         break
      end
      at = byte == COMMA and at + 1 or self:fail(at, ("a comma or %c belongs here"):format(closing))
   end
   if opening == OPEN_LIST and (count == 0 or notes[holder]) then
      note_of(holder).is_list = true
   end
   if order then
      self.keys[holder] = opening == OPEN_LIST and count or order
   end
   return holder, at + 1
end

---@param start integer
---@param depth integer
---@return any value, integer after, any form
function Parser:value(start, depth)
   local at, byte = self:skip(start)
   if byte == QUOTE then
      return self:string(at + 1)
   elseif byte ~= OPEN_LIST and byte ~= OPEN_OBJECT then
      return self:word(at)
   elseif depth > DEEPEST then
      self:fail(at, ("it is nested more than %d deep"):format(DEEPEST))
   end
   return self:table(at + 1, byte --[[@as integer]], depth)
end

--- The value of UTF-8 text. Of two equal keys, the later counts.
---@param who string
---@param text string
---@param null? any what null becomes
---@param line? integer for messages: the text's number, if it is one line of a JSON Lines file
---@param keys? table gets, under each table, an object's keys in their order or a list's length
---@param never_rounds? boolean whether an integer that a Lua number would round becomes its digits
---@return any
function json.parse(who, text, null, line, keys, never_rounds)
   local parser = setmetatable({ who = who, text = text, null = null, line = line, keys = keys }, Parser)
   parser.never_rounds = never_rounds
   local value, after = parser:value(1, 1)
   if select(2, parser:skip(after)) then
      local hint = line and "but a line may hold only one" or "as in a JSON Lines file"
      parser:fail(parser:skip(after), "more follows the value, " .. hint)
   end
   return value
end

-- Changing -------------------------------------------------------------------------------------

--- A copy of the outermost table, which is written as the original would be, with `changes` made to it.
---@param holder table
---@param changes? table
---@return table
function json.merge(holder, changes)
   local merged, note = check.merge(holder, changes), notes[holder]
   notes[merged] = note and { is_list = note.is_list, forms = check.merge(note.forms) }
   return merged
end

--- Whether the key had a null, which to Python is not the same as its absence.
---@param holder table
---@param key string|integer
---@return boolean
function json.is_null(holder, key)
   return holder[key] == nil and notes[holder] ~= nil and notes[holder].forms[key] == NULL
end

--- Has a key written as null.
---@param holder table
---@param key string|integer
function json.set_null(holder, key)
   holder[key], note_of(holder).forms[key] = nil, NULL
end

--- Has a table written as a list, even if it is empty.
---@param holder table
---@return table holder
function json.list(holder)
   note_of(holder).is_list = true
   return holder
end

-- Writing --------------------------------------------------------------------------------------

local ESCAPED = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }
for byte = 0, 31 do
   ESCAPED[string.char(byte)] = ESCAPED[string.char(byte)] or ("\\u%04x"):format(byte)
end

---@param number number
---@param form any
---@return string
local function number_text(number, form)
   if number ~= number or math.abs(number) == math.huge then
      return number ~= number and "NaN" or number > 0 and "Infinity" or "-Infinity"
   elseif type(form) == "string" and tonumber(form) == number then
      return form
   elseif number % 1 == 0 and math.abs(number) <= EXACT then
      return (form == FLOAT and "%.1f" or "%.0f"):format(number)
   end
   local text
   for digits = 17, 15, -1 do
      local shorter = ("%." .. digits .. "g"):format(number)
      text = tonumber(shorter) == number and shorter or text
   end
   return text:find("[.e]") and text or text .. ".0"
end

---@class grain.JsonWriter
---@field who string
---@field null any
---@field parts string[]
---@field open table<table, true> the tables that are being written
local Writer = {}
Writer.__index = Writer

---@param name string
---@param problem string
function Writer:fail(name, problem)
   errors.raise("%s: %s %s", self.who, name == "" and "the value" or name:sub(2), problem)
end

---@param text string
---@param name string
---@return string
function Writer:quoted(text, name)
   if not utf8.is_valid(text) then
      self:fail(name, "has a string that is not UTF-8")
   end
   return '"' .. text:gsub('[%z\1-\31"\\]', ESCAPED) .. '"'
end

--- A table's keys in order, and whether it is a list. Numbers are the keys of an object too, as in Python.
---@param holder table
---@param name string
---@return (string|integer)[], boolean
function Writer:keys(holder, name)
   local note, present, keys, last = notes[holder] or { forms = {} }, {}, {}, 0
   for key, form in entries(note.forms) do
      present[key] = form == NULL or nil
   end
   for key in entries(check.merge(present, holder)) do
      if type(key) ~= "string" and not check.integer().test(key) then
         self:fail(name, "has the key " .. errors.describe(key) .. ", which JSON cannot hold")
      elseif type(key) == "number" and holder[("%.0f"):format(key)] ~= nil then
         self:fail(name, ("has the key %.0f both as a number and as a string"):format(key))
      end
      keys[#keys + 1] = key
      last = math.max(last, type(key) == "number" and key >= 1 and key or math.huge)
   end
   table.sort(keys, function(a, b)
      return type(a) == type(b) and a < b or type(a) < type(b)
   end)
   return keys, last == #keys and (last > 0 or note.is_list == true)
end

---@param holder table
---@param name string
---@param indent string
function Writer:table(holder, name, indent)
   if self.open[holder] or #indent > 2 * DEEPEST then
      self:fail(name:sub(1, 100), ("holds itself, or is nested more than %d deep"):format(DEEPEST))
   end
   local parts, forms = self.parts, notes[holder] and notes[holder].forms or {}
   local keys, is_list = self:keys(holder, name)
   self.open[holder], parts[#parts + 1] = true, is_list and "[" or "{"
   for i, key in ipairs(keys) do
      local label = type(key) == "number" and ("%.0f"):format(key) or key --[[@as string]]
      parts[#parts + 1] = (i > 1 and ",\n  " or "\n  ") .. indent
      parts[#parts + 1] = not is_list and self:quoted(label, name) .. ": " or nil
      self:value(holder[key], forms[key], name .. "." .. label, indent .. "  ")
   end
   self.open[holder], parts[#parts + 1] =
      nil, (next(keys) and "\n" .. indent or "") .. (is_list and "]" or "}")
end

---@param value any
---@param form any
---@param name string with a dot before each key
---@param indent string
function Writer:value(value, form, name, indent)
   local kind, parts, meta = type(value), self.parts, getmetatable(value)
   if value == nil or rawequal(value, self.null) then
      parts[#parts + 1] = "null"
   elseif kind == "boolean" or kind == "number" then
      parts[#parts + 1] = kind == "number" and number_text(value, form) or tostring(value)
   elseif kind == "string" then
      parts[#parts + 1] = value == form and value or self:quoted(value, name)
   elseif handles.is_tensor(value) then
      self:value(value:numel() == 0 and json.list({}) or value:totable(), nil, name, indent)
   elseif kind == "table" and (meta == nil or type(meta) == "table" and meta.__data == true) then
      self:table(value, name, indent)
   else
      self:fail(name, "is " .. errors.describe(value) .. ", which JSON cannot hold")
   end
end

--- Text with sorted keys, indented by two spaces, as transformers writes.
---@param who string
---@param value any
---@param null? any a value to write as null
---@return string
function json.format(who, value, null)
   local writer = setmetatable({ who = who, null = null, parts = {}, open = {} }, Writer)
   writer:value(value, nil, "", "")
   return table.concat(writer.parts) .. "\n"
end

return json
