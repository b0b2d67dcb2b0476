-- Cutting text with a Unicode regular expression.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local check = handles.check

local regex = {}

---@param who string
---@param source string in PCRE2's syntax
---@return any pattern
function regex.compile(who, source)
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
---@param visit fun(piece: string, job: any)
---@param job any
function regex.split(who, pattern, text, first, last, visit, job)
   ---@type any
   local ends = ffi.new("uint32_t[?]", last - first + 1)
   for i = 0, check(C.grb_regex_split(pattern, text, first - 1, last, ends), who) - 1 do
      visit(text:sub(first, ends[i]), job)
      first = ends[i] + 1
   end
end

return regex
