-- The patterns of a tokenizer.json. Its regular expressions are written for Oniguruma, and run on PCRE2.
--
-- The two agree on nearly all syntax. This file rewrites what differs, or refuses it.

local check = require "grain.core.check"
local errors = require "grain.core.errors"

local LONGEST = 2 ^ 14

local patterns = {}

-- What goes between a class's brackets. PCRE2's own \s also takes U+180E, and its \w lacks the marks.
patterns.SPACE = [[\t-\r\x{85}\p{Z}]]
patterns.WORD = [[\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{24B6}-\x{24E9}]]
   .. [[\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189}]]

local CLASSES = { s = patterns.SPACE, w = patterns.WORD, h = "0-9a-fA-F", v = "\\x0B" }

--- A property such as \p{Han}. PCRE2 would add the characters that a script only shares, such as "。".
---@param letter string
---@param name string
---@return string
local function property(letter, name)
   local is_script = #name > 2 and name:find("^%u%l+$") and name ~= "Any" and name ~= "Alphabetic"
   return ("\\%s{%s%s}"):format(letter, is_script and "sc:" or "", name)
end

--- Translates the escape at `at`.
---@param source string
---@param at integer
---@param in_class boolean
---@return string? translation nil if there is none
---@return integer next
local function escape(source, at, in_class)
   local letter, name = source:match("^\\([pPx]){([^}]*)}", at)
   local digits = source:match("^\\u(%x%x%x%x)", at)
   if name then
      return letter == "x" and "\\x{" .. name .. "}" or property(letter, name), at + #name + 4
   elseif digits then
      return "\\x{" .. digits .. "}", at + 6
   end
   letter = source:sub(at + 1, at + 1)
   local class, opposite = CLASSES[letter], letter:find("[SWH]") and CLASSES[letter:lower()]
   if class then
      return in_class and class or "[" .. class .. "]", at + 2
   elseif opposite and not in_class then
      return "[^" .. opposite .. "]", at + 2
   end
   return not letter:find("[CEGHKNOQVXYgy]") and "\\" .. letter or nil, at + 2
end

--- Translates the class that opens at `at`. A class within it adds its characters.
---@param source string
---@param at integer
---@return string? translation
---@return integer next
local function class(source, at)
   local parts, depth = { source:match("^%[%^?%]?", at) }, 1
   at = at + #parts[1]
   while depth > 0 do
      local part, after = source:match("^%[:%^?%l+:%]", at) or source:sub(at, at), nil
      if part == "" or source:find("^&&", at) or source:find("^%[%^", at) then
         return nil, at + 2
      elseif part == "\\" then
         part, after = escape(source, at, true)
         if not part then
            return nil, after
         end
      elseif part == "[" or part == "]" then
         depth, after = depth + (part == "[" and 1 or -1), at + 1
         part = depth == 0 and "]" or ""
      end
      parts[#parts + 1], at = part, after or at + #part
   end
   return table.concat(parts), at
end

--- Translates the next element of a pattern.
---@param source string
---@param at integer
---@return string? translation
---@return integer next
local function element(source, at)
   local character = source:sub(at, at)
   local count = source:match("^{%d*,?%d*}%+?", at)
   local flags = source:match("^%(%?[%l-]+[:)]", at)
   if character == "\\" then
      return escape(source, at, false)
   elseif character == "[" then
      return class(source, at)
   elseif count then -- "{1,3}+" would be possessive in PCRE2, but repeats in Oniguruma
      return count:sub(-1) == "}" and count:gsub("^{,", "{0,") or nil, at + #count
   elseif flags then -- Oniguruma's m is PCRE2's s
      return (flags:gsub("m", "s")), at + #flags
   elseif source:find("^%(%*", at) then
      return nil, at + 2
   end
   return character, at + 1
end

---@param who string
---@param source string
---@return string
local function translate(who, source)
   local parts, at = {}, 1
   while at <= #source do
      local part, after = element(source, at)
      if not part then
         errors.raise("%s: %s in its Regex is not supported", who, errors.describe(source:sub(at, after - 1)))
      end
      parts[#parts + 1], at = part, after
   end
   return table.concat(parts)
end

patterns.RULE = check.rule('{"String": text} or {"Regex": text}, of up to 16 KB', function(value)
   local text = check.is_plain(value) and #check.names(value) == 1 and (value.String or value.Regex)
   return type(text) == "string" and #text <= LONGEST
end)

--- Gives a step the `literal` or the `regex` that a component's pattern stands for.
---@param who string
---@param pattern { String?: string, Regex?: string }
---@param step table
---@return table step
function patterns.with(who, pattern, step)
   step.literal = pattern.String ~= "" and pattern.String or nil
   step.regex = not step.literal and translate(who, pattern.Regex or "") or nil
   return step
end

return patterns
