-- A template's values as text: as Python prints them, and as JSON.

local limits = require "grain.text.jinja.limits"
local strings = require "grain.text.jinja.strings"
local utf8 = require "grain.text.utf8"
local values = require "grain.text.jinja.values"

local printing = {}

local ESCAPES = { ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }
local JSON_ESCAPES = { ['"'] = '\\"', ["\b"] = "\\b", ["\f"] = "\\f", ["\127"] = "\127" }

--- The shortest digits that read back as the same number.
---@param value any
---@return string
local function number_text(value)
   local number = values.number(value) --[[@as number]]
   if number % 1 == 0 and math.abs(number) < 1e16 then
      return ("%.0f"):format(number + 0) .. (values.is_float(value) and ".0" or "")
   end
   for digits = 15, 16 do
      local text = ("%." .. digits .. "g"):format(number)
      if tonumber(text) == number then
         return text
      end
   end
   return ("%.17g"):format(number)
end

---@param text string
---@return string
local function python_string(text)
   local quote = text:find("'") and not text:find('"') and '"' or "'"
   return quote
      .. text:gsub("[%c\\" .. quote .. "]", function(character)
         return ESCAPES[character]
            or character == quote and "\\" .. quote
            or ("\\x%02x"):format(character:byte())
      end)
      .. quote
end

---@param character string
---@return string
local function utf16_escapes(character)
   local code = utf8.decode(character)
   if code < 0x10000 then
      return ("\\u%04x"):format(code)
   end
   return ("\\u%04x\\u%04x"):format(0xd7c0 + math.floor(code / 0x400), 0xdc00 + code % 0x400)
end

---@param text string
---@param style table
---@return string
local function json_string(text, style)
   text = text:gsub('[%c\\"]', function(character)
      return ESCAPES[character] or JSON_ESCAPES[character] or utf16_escapes(character)
   end)
   return '"' .. (style.ensure_ascii and text:gsub("[\127-\255][\128-\191]*", utf16_escapes) or text) .. '"'
end

--- How to write values.
---@class grain.JinjaStyle
---@field quote fun(text: string, style: table): string
---@field words table<any, string> for true, false and none
---@field comma string
---@field colon string
---@field is_json? boolean
---@field indent? string
---@field sort_keys? boolean
---@field ensure_ascii? boolean

---@type grain.JinjaStyle
local PYTHON = {
   quote = python_string,
   words = { [true] = "True", [false] = "False", [values.NONE] = "None" },
   comma = ", ",
   colon = ": ",
}

local write

---@param parts grain.JinjaString[]
---@param value table a list or a dict
---@param style grain.JinjaStyle
---@param depth integer
local function write_items(parts, value, style, depth)
   local is_dict, is_tuple = value.kind == "dict", value.is_tuple and not style.is_json
   local items, brackets =
      is_dict and values.pairs(value) or value, is_dict and "{}" or is_tuple and "()" or "[]"
   local function add(text, level)
      limits.spend(#(style.indent or "") * depth)
      parts[#parts + 1] =
         values.string(text .. (style.indent and level and "\n" .. style.indent:rep(level) or ""))
   end
   if is_dict and style.sort_keys then
      table.sort(items, function(a, b)
         return values.less(a[1], b[1])
      end)
   end
   add(brackets:sub(1, 1))
   for i, item in ipairs(items) do
      add(i > 1 and style.comma or "", depth + 1)
      if is_dict then
         local key = item[1]
         if style.is_json then -- whose keys are strings
            key = style.words[key] and values.string(style.words[key]) or printing.text(key)
         end
         write(parts, key, style, depth)
         add(style.colon)
         item = item[2]
      end
      write(parts, item, style, limits.deeper(depth))
   end
   add(is_tuple and #items == 1 and "," or "", #items > 0 and depth or nil)
   add(brackets:sub(2))
end

---@param parts grain.JinjaString[]
---@param value any
---@param style grain.JinjaStyle
---@param depth integer
function write(parts, value, style, depth)
   local kind = values.kind(value)
   if kind == "list" or kind == "dict" then
      write_items(parts, value, style, depth)
   elseif kind == "string" then
      limits.spend(6 * #value.text)
      parts[#parts + 1] = values.derived(style.quote(value.text, style), value)
   elseif style.words[value] or values.number(value) then
      parts[#parts + 1] = values.string(style.words[value] or number_text(value))
   else
      limits.fail("%s cannot be written as text", values.describe(value))
   end
end

---@param value any
---@param style grain.JinjaStyle
---@return grain.JinjaString
local function written(value, style)
   local parts = {}
   write(parts, value, style, 0)
   return strings.join(parts)
end

--- What `{{ value }}` writes.
---@param value any
---@return grain.JinjaString
function printing.text(value)
   local kind = values.kind(value)
   return kind == "string" and value or kind == "undefined" and strings.EMPTY or written(value, PYTHON)
end

--- A number of spaces, or a string.
---@param what string
---@param indent any
---@return string
function printing.indentation(what, indent)
   if values.kind(indent) == "string" then
      return indent.text
   end
   local width = math.max(values.expect(what, indent, "integer"), 0)
   limits.spend(width)
   return (" "):rep(width)
end

--- transformers' filter, which is Python's `json.dumps`.
local function tojson(value, ensure_ascii, indent, separators, sort_keys)
   indent = indent ~= nil and indent ~= values.NONE and printing.indentation("tojson", indent) or nil
   separators = values.expect("tojson", separators, "list", false)
   return written(value, {
      is_json = true,
      quote = json_string,
      words = { [true] = "true", [false] = "false", [values.NONE] = "null" },
      comma = separators and values.expect("tojson", separators[1], "string").text or indent and "," or ", ",
      colon = separators and values.expect("tojson", separators[2], "string").text or ": ",
      indent = indent,
      sort_keys = values.is_true(sort_keys or false),
      ensure_ascii = values.is_true(ensure_ascii or false),
   })
end

printing.tojson = values.builtin("ensure_ascii indent separators sort_keys", tojson)

return printing
