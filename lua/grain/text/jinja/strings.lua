-- Python's operations on strings. Each byte keeps its mark through all of them.

local limits = require "grain.text.jinja.limits"
local native_tokenizer = require "grain.ffi.tokenizer"
local utf8 = require "grain.text.utf8"
local values = require "grain.text.jinja.values"

local builtin, expect = values.builtin, values.expect

local EMPTY = { kind = "string", text = "", marks = "" }

local WHITE_SPACE = {}
for first, last in ("9-d 1c-20 85 a0 1680 2000-200a 2028-2029 202f 205f 3000"):gmatch("(%x+)%-?(%x*)") do
   for code = tonumber(first, 16), tonumber(last ~= "" and last or first, 16) do
      WHITE_SPACE[utf8.encode(code)] = true
   end
end

local strings = { EMPTY = EMPTY }

--- By bytes.
---@param s grain.JinjaString
---@param first integer
---@param last? integer
---@return grain.JinjaString
function strings.sub(s, first, last)
   return values.string(s.text:sub(first, last), s.marks:sub(first, last))
end

---@param parts grain.JinjaString[]
---@param separator? grain.JinjaString
---@return grain.JinjaString
function strings.join(parts, separator)
   local texts, marks = {}, {}
   separator = separator or EMPTY
   for i, part in ipairs(parts) do
      limits.spend(8 + #part.text + #separator.text)
      texts[i], marks[i] = part.text, part.marks
   end
   return {
      kind = "string",
      text = table.concat(texts, separator.text),
      marks = table.concat(marks, separator.marks),
   }
end

--- Where each character starts, and then where a next one would.
---@param s grain.JinjaString
---@return integer[]
function strings.starts(s)
   local starts = {}
   limits.spend(8 * #s.text)
   for at in s.text:gmatch("()" .. utf8.CHARACTER) do
      starts[#starts + 1] = at
   end
   starts[#starts + 1] = #s.text + 1
   return starts
end

---@param s grain.JinjaString
---@return integer
function strings.length(s)
   limits.spend(#s.text)
   return #s.text - select(2, s.text:gsub("[\128-\191]", ""))
end

--- The byte where `part` is next found. A search can take the product of the two lengths, so it pays for
--- that.
---@param s grain.JinjaString
---@param part grain.JinjaString
---@param from? integer
---@return integer?
function strings.find(s, part, from)
   from = from or 1
   local rate, most = 1 + #part.text / 16, #s.text - from + 1
   limits.spend(most * rate)
   local at = s.text:find(part.text, from, true)
   limits.spend(limits.VALUE - (at and most - (at - from) - #part.text or 0) * rate)
   return at
end

---@param s grain.JinjaString
---@param characters any to strip; white space by default
---@param from_left boolean
---@param from_right boolean
---@return grain.JinjaString
function strings.strip(s, characters, from_left, from_right)
   local text, first, last, set = s.text, 1, #s.text, WHITE_SPACE
   if expect("strip", characters, "string", false) then
      set = {}
      limits.spend(8 * #characters.text)
      for character in characters.text:gmatch(utf8.CHARACTER) do
         set[character] = true
      end
   end
   while from_left and set[text:match(utf8.CHARACTER, first)] do
      limits.spend(8)
      first = first + #text:match(utf8.CHARACTER, first)
   end
   while from_right and last >= first do
      local character = text:sub(math.max(first, last - 3), last):match("[^\128-\191][\128-\191]*$")
      if not set[character] then
         break
      end
      limits.spend(8)
      last = last - #character
   end
   return strings.sub(s, first, last)
end

---@param s grain.JinjaString
---@param most number
---@return grain.JinjaString[]
local function split_at_space(s, most)
   local parts, starts, first = {}, strings.starts(s), nil
   for i, at in ipairs(starts) do
      local is_space = i == #starts or WHITE_SPACE[s.text:sub(at, starts[i + 1] - 1)]
      if first and is_space and (#parts < most or i == #starts) then
         parts[#parts + 1], first = strings.sub(s, first, at - 1), nil
      elseif not is_space then
         first = first or at
      end
   end
   return parts
end

---@param s grain.JinjaString
---@param separator any
---@param most? any how many cuts to make
---@return grain.JinjaString[]
function strings.split(s, separator, most)
   most = expect("split", most, "integer", -1)
   most = most < 0 and math.huge or most
   if not expect("split", separator, "string", false) then
      return split_at_space(s, most)
   elseif separator.text == "" then
      limits.fail("splitting at, or replacing, an empty string is not supported")
   end
   local parts, first = {}, 1
   repeat
      local at = #parts < most and strings.find(s, separator, first)
      parts[#parts + 1] = strings.sub(s, first, at and at - 1 or #s.text)
      first = (at or 0) + #separator.text
   until not at
   return parts
end

---@param s grain.JinjaString
---@param wants_upper fun(previous: string?): boolean
---@return grain.JinjaString
local function change_case(s, wants_upper)
   local previous
   limits.spend(16 * #s.text)
   local text = s.text:gsub(utf8.CHARACTER, function(character)
      local code = native_tokenizer.change_case(utf8.decode(character), wants_upper(previous))
      previous = character
      return code ~= utf8.decode(character) and utf8.encode(code) or character
   end)
   return values.derived(text, s)
end

---@param wants_upper fun(previous: string?): any
---@return function
local function case_method(wants_upper)
   return builtin("", function(s)
      return change_case(s, function(previous)
         return not not wants_upper(previous)
      end)
   end)
end

---@param from_left boolean
---@param from_right boolean
---@return function
local function strip_method(from_left, from_right)
   return builtin("chars", function(s, characters)
      return strings.strip(s, characters, from_left, from_right)
   end)
end

---@param name string
---@return function
local function affix_method(name)
   return builtin("affix", function(s, affixes)
      for _, affix in ipairs(values.kind(affixes) == "list" and affixes or { affixes or false }) do
         local length = #expect(name, affix, "string").text
         limits.spend(limits.VALUE + length)
         local first = name == "startswith" and 1 or math.max(#s.text - length + 1, 1)
         if s.text:sub(first, first + length - 1) == affix.text then
            return true
         end
      end
      return false
   end)
end

--- The methods that need nothing but strings.
strings.METHODS = {
   strip = strip_method(true, true),
   lstrip = strip_method(true, false),
   rstrip = strip_method(false, true),
   startswith = affix_method("startswith"),
   endswith = affix_method("endswith"),
   lower = case_method(function() end),
   upper = case_method(function()
      return true
   end),
   capitalize = case_method(function(previous)
      return not previous
   end),
   title = case_method(function(previous)
      return not (previous and previous:find("^[%a\195-\223]"))
   end),
   split = builtin("sep maxsplit", function(s, separator, most)
      return values.list(strings.split(s, separator, most))
   end),
   replace = builtin("old new count", function(s, old, new, count)
      return strings.join(
         strings.split(s, expect("replace", old, "string"), count),
         expect("replace", new, "string")
      )
   end),
   count = builtin("sub", function(s, part)
      return #strings.split(s, expect("count", part, "string")) - 1
   end),
   find = builtin("sub", function(s, part)
      local at = strings.find(s, expect("find", part, "string"))
      return at and strings.length(strings.sub(s, 1, at - 1)) or -1
   end),
}

--- The filter `title` starts words at fewer characters than the method does.
strings.title = case_method(function(previous)
   return not previous or WHITE_SPACE[previous] or previous:find("^[-({[<]")
end)

return strings
