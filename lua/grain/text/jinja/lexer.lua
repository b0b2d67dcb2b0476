-- Cutting a template into tokens, with Jinja's `trim_blocks` and `lstrip_blocks`.

local errors = require "grain.core.errors"
local limits = require "grain.text.jinja.limits"
local utf8 = require "grain.text.utf8"

--- A token's kind is "text", "name", "string", "number", "float", "operator", "{{", "{%", "close" or "end".
---@alias grain.JinjaToken { kind: string, value: any, line: integer }

local ESCAPES = { n = "\n", t = "\t", r = "\r", a = "\a", b = "\b", f = "\f", v = "\v", ["\n"] = "" }
ESCAPES["\\"], ESCAPES["'"], ESCAPES['"'] = "\\", "'", '"'
local HEX_DIGITS = { x = 2, u = 4, U = 8 }
local DEPTHS = { ["("] = 1, ["["] = 1, ["{"] = 1, [")"] = -1, ["]"] = -1, ["}"] = -1 }

---@class grain.JinjaLexer
---@field source string
---@field at integer
---@field tokens grain.JinjaToken[]
local Lexer = {}
Lexer.__index = Lexer

---@param kind string
---@param value? any
function Lexer:add(kind, value)
   self.tokens[#self.tokens + 1] = { kind = kind, value = value, line = limits.line }
end

---@param at integer
function Lexer:move_to(at)
   limits.line, self.at = limits.line + select(2, self.source:sub(self.at, at - 1):gsub("\n", "")), at
end

--- The meaning of the escape at `at`, as in Python, and its length.
---@param source string
---@param at integer
---@return string, integer
local function escape(source, at)
   local letter, octal = source:sub(at + 1, at + 1), source:match("^[0-7][0-7]?[0-7]?", at + 1)
   if HEX_DIGITS[letter] then
      local digits = source:match("^" .. ("%x"):rep(HEX_DIGITS[letter]), at + 2)
      if not digits or tonumber(digits, 16) > 0x10ffff then
         limits.fail("a string has a bad \\%s escape", letter)
      end
      return utf8.encode(tonumber(digits, 16)), #digits + 2
   elseif octal then
      return utf8.encode(tonumber(octal, 8)), #octal + 1
   end
   return ESCAPES[letter] or ("\\" .. letter), 2
end

---@param quote string
function Lexer:read_string(quote)
   local source, parts, at = self.source, {}, self.at + 1
   while true do
      local stop = source:find("[\\" .. quote .. "]", at) or limits.fail("a string does not end")
      parts[#parts + 1] = source:sub(at, stop - 1)
      if source:sub(stop, stop) == quote then
         self:add("string", table.concat(parts))
         return self:move_to(stop + 1)
      end
      local meaning, length = escape(source, stop)
      parts[#parts + 1], at = meaning, stop + length
   end
end

--- Reads one token inside a tag, and returns by how much it changes the depth of brackets.
---@return integer
function Lexer:read_token()
   local source, at = self.source, self.at
   local text = source:match("^[%a_][%w_]*", at)
   if text then
      self:add("name", text)
   elseif source:find("^['\"]", at) then
      self:read_string(source:sub(at, at))
      return 0
   elseif source:find("^%d", at) then
      text = source:sub(at - 1, at - 1) ~= "." and source:match("^%d+%.%d+", at) or source:match("^%d+", at)
      text = text .. (source:match("^[eE][-+]?%d+", at + #text) or "")
      self:add(text:find("%D") and "float" or "number", tonumber(text))
   else
      text = source:match("^[=!<>]=", at)
         or source:match("^//", at)
         or source:match("^%*%*", at)
         or source:match("^[-+*/%%~|.,:=<>()[%]{}]", at)
         or limits.fail("unexpected %s", errors.describe(source:match(utf8.CHARACTER, at)))
      self:add("operator", text)
   end
   self.at = at + #text
   return DEPTHS[text] or 0
end

--- Moves past a tag's end, and past the white space that goes with it.
---@param at integer the first position after the tag
---@param sign string "-", "+" or another character, from before the tag's closing pair
---@param is_block boolean
function Lexer:close_tag(at, sign, is_block)
   self:move_to(
      self.source:match(sign == "-" and "^%s*()" or is_block and sign ~= "+" and "^\n?()" or "^()", at)
   )
end

---@param opening "{{"|"{%"
function Lexer:read_tag(opening)
   local closing, depth = opening == "{{" and "^(%-?)}}()" or "^([-+]?)%%}()", 0
   self:add(opening)
   while true do
      self:move_to(self.source:match("^%s*()", self.at))
      local sign, after = self.source:match(closing, self.at)
      if sign and (depth <= 0 or opening == "{%") then
         self:add("close")
         return self:close_tag(after, sign, opening == "{%")
      elseif self.at > #self.source then
         limits.fail("a %s is not closed", opening)
      end
      depth = depth + self:read_token()
   end
end

--- Adds the text that comes before a tag.
---@param tag integer its position
---@param sign string "-", "+" or ""
---@param is_block boolean
function Lexer:read_text(tag, sign, is_block)
   local source, last = self.source, tag - 1
   while last >= self.at and source:find(sign == "-" and "^%s" or "^[ \t]", last) do
      last = last - 1
   end
   local starts_line = last == 0 or source:sub(last, last) == "\n"
   if not (sign == "-" or (is_block and sign == "" and starts_line)) then
      last = tag - 1
   end
   if last >= self.at then
      self:add("text", source:sub(self.at, last))
   end
   self:move_to(tag + 2 + #sign)
end

---@param source string
---@return grain.JinjaToken[]
return function(source)
   source = source:gsub("\r\n?", "\n"):gsub("\n$", "")
   local self = setmetatable({ source = source, at = 1, tokens = {} }, Lexer)
   while self.at <= #source do
      local tag, opening, sign = source:match("()({[{%%#])([-+]?)", self.at)
      self:read_text(tag or #source + 1, sign or "", tag and opening ~= "{{")
      if opening == "{#" then
         local closing = source:find("#}", self.at, true) or limits.fail("a comment is not closed")
         self:close_tag(closing + 2, closing > self.at and source:sub(closing - 1, closing - 1) or "", true)
      elseif opening then
         self:read_tag(opening)
      end
   end
   self:add("end")
   return self.tokens
end
