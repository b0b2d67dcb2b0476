-- Reading JSON, and cutting text with a Unicode regular expression.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local check = handles.check

local texts = {}

---@param tree any
---@return any
local function value_of(tree)
   local kind = tree.kind
   if kind == C.GR_JSON_LIST or kind == C.GR_JSON_RECORD then
      local members = {}
      for i = 1, tree.count do
         local item = tree.items[i - 1]
         members[kind == C.GR_JSON_LIST and i or ffi.string(item.key)] = value_of(item)
      end
      return members
   elseif kind == C.GR_JSON_BOOL then
      return tree.number ~= 0
   end
   return kind == C.GR_JSON_TEXT and ffi.string(tree.text) or kind == C.GR_JSON_NUMBER and tree.number or nil
end

--- The table for a JSON object or list, with nil for each null.
---@param who string
---@param text string
---@return table
function texts.parse_json(who, text)
   local tree = ffi.new("gr_json")
   check(C.grb_json_parse(text, #text, tree), who)
   local value = value_of(tree)
   C.grb_json_free(tree)
   return value
end

---@param who string
---@param source string in PCRE2's syntax
---@return any pattern
function texts.compile(who, source)
   local pattern = C.grb_regex_compile(source)
   check(pattern == nil and -1 or 0, who)
   return ffi.gc(pattern, C.grb_regex_free)
end

--- Cuts `text:sub(first, last)` into successive matches, and calls `visit` on each.
---@param who string
---@param pattern any
---@param text string
---@param first integer
---@param last integer
---@param visit fun(piece: string)
function texts.split(who, pattern, text, first, last, visit)
   ---@type any
   local ends = ffi.new("uint32_t[?]", last - first + 1)
   for i = 0, check(C.grb_regex_split(pattern, text, first - 1, last, ends), who) - 1 do
      visit(text:sub(first, ends[i]))
      first = ends[i] + 1
   end
end

return texts
