-- Formatting the REPL's results: tables are expanded, and everything else goes through `tostring`.

local entries = require "grain.core.entries"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local printing = require "grain.core.printing"
local tables = require "grain.tensor.tables"

local width_of = printing.width

local DEEPEST, MOST_ENTRIES, MOST_IN_ALL, LONGEST_STRING, INDENT = 6, 100, 1000, 200, "   "
local KEY_ORDER = { number = 1, string = 2 }

local show = {}

---@class grain.Showing
---@field paint grain.Paint
---@field width integer
---@field open table<table, true> the tables being shown
---@field left integer how many more entries to show

---@param text string
---@return string
local function quoted(text)
   local literal, was_cut = printing.quoted(text, LONGEST_STRING)
   return was_cut and ("%s... (%d bytes)"):format(literal, #text) or literal
end

---@param value any
---@return boolean
local function has_own_text(value)
   return type(value) ~= "table" or rawget(debug.getmetatable(value) or {}, "__tostring") ~= nil
end

---@param value any
---@return string?
local function class_of(value)
   local name = rawget(debug.getmetatable(value) or {}, "__name")
   return type(name) == "string" and printing.printable(name) or nil
end

--- Numbers, then strings, then the rest.
---@param holder table
---@return any[]
local function sorted_keys(holder)
   local keys = {}
   for key in entries(holder) do
      keys[#keys + 1] = key
   end
   table.sort(keys, function(a, b)
      local first, second = KEY_ORDER[type(a)] or 3, KEY_ORDER[type(b)] or 3
      return first < second or (first == second and first < 3 and a < b)
   end)
   return keys
end

--- A value in a few words, on one line.
---@param value any
---@return string
function show.brief(value)
   if handles.is_tensor(value) then
      local ok, shape = pcall(getmetatable(value).__index, value, "shape")
      return ok and ("tensor %s %s on %s"):format(tables.shape_text(shape), value.dtype, value.device)
         or "tensor, freed by a scope"
   elseif type(value) == "string" then
      return quoted(value)
   elseif members.is_chain(value) then
      return (tostring(value):match("[^\n]*"))
   elseif type(value) == "table" then
      local count = #sorted_keys(value)
      return class_of(value) or ("table of %d %s"):format(count, count == 1 and "entry" or "entries")
   end
   return type(value) == "function" and "function" or tostring(value)
end

--- On one line if they fit. Otherwise a list of short items fills its lines, and anything else has
--- one item to a line.
---@param items string[]
---@param is_list boolean
---@param room integer
---@return string
local function braced(items, is_list, room)
   local whole = table.concat(items, ", ")
   if not whole:find("\n") and width_of(whole) + 4 <= room then
      return items[1] and "{ " .. whole .. " }" or "{}"
   end
   local lines, fills = {}, is_list and not whole:find("[\n{]")
   for _, item in ipairs(items) do
      local joined = fills and lines[1] and lines[#lines] .. " " .. item .. ","
      if joined and width_of(joined) + #INDENT <= room then
         lines[#lines] = joined
      else
         lines[#lines + 1] = item .. ","
      end
   end
   return "{\n" .. INDENT .. table.concat(lines, "\n"):gsub("\n", "\n" .. INDENT) .. "\n}"
end

local nested

---@param holder table
---@param depth integer
---@param room integer the columns left on its first line
---@param s grain.Showing
---@return string
local function table_text(holder, depth, room, s)
   local keys, items, is_list = sorted_keys(holder), {}, true
   s.open[holder] = true
   for i, key in ipairs(keys) do
      if i > MOST_ENTRIES or s.left <= 0 then
         items[i] = s.paint("dim", ("... %d more"):format(#keys - i + 1))
         break
      end
      is_list, s.left = is_list and key == i, s.left - 1
      local is_name = type(key) == "string" and key:find("^[%a_][%w_]*$")
      local label = is_list and "" or (is_name and key or "[" .. show.brief(key) .. "]") .. " = "
      items[i] = label .. nested(rawget(holder, key), depth + 1, s.width - depth * #INDENT - #label - 1, s)
   end
   s.open[holder] = nil
   local class = class_of(holder)
   return (class and class .. " " or "") .. braced(items, is_list, room)
end

---@param value any
---@param depth integer from 1
---@param room integer
---@param s grain.Showing
---@return string
function nested(value, depth, room, s)
   if type(value) == "string" then
      return s.paint("green", quoted(value))
   elseif type(value) == "number" or type(value) == "boolean" then
      return s.paint("cyan", tostring(value))
   elseif not has_own_text(value) then
      local is_cut = s.open[value] or depth > DEEPEST
      return is_cut and s.paint("dim", s.open[value] and "<cycle>" or "{...}")
         or table_text(value, depth, room, s)
   end
   local ok, text = pcall(tostring, value)
   local fits = ok and type(text) == "string" and not text:find("\n") and width_of(text) <= room
   return fits and text or s.paint("yellow", "<" .. show.brief(value) .. ">")
end

---@param value any
---@param paint grain.Paint
---@param width integer
---@return string
function show.value(value, paint, width)
   if handles.is_tensor(value) then
      local body, facts = tostring(value):match("^(.*)(%(.*%))$")
      return body .. paint("dim", facts)
   elseif members.is_chain(value) then
      return (
         tostring(value):gsub("[%d,]+ parameters?", function(count)
            return paint("dim", count)
         end)
      )
   elseif type(value) == "string" then
      return (printing.printable_lines(value))
   elseif has_own_text(value) and type(value) ~= "number" and type(value) ~= "boolean" then
      return tostring(value)
   end
   return nested(value, 1, width, { paint = paint, width = width, open = {}, left = MOST_IN_ALL })
end

return show
