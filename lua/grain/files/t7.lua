-- Torch7's .t7 format, binary and ASCII, for reading.
--
-- An object becomes a plain table of its fields, with its class's name as `_class`. A function's code
-- never leaves the parser: it becomes `{ _class = "function" }`.

local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local listing = require "grain.files.listing"
local next = require "grain.core.next"
local printing = require "grain.core.printing"
local tensor_files = require "grain.ffi.tensor_files"

local t7 = { name = "Torch7", extensions = { ".t7" }, layout = "grain" }

local DEEPEST, MOST_FUNCTIONS_SHOWN, HEAD_BYTES = 100000, 5, 4096

--- A binary file starts with a tag and the index 1 of its first table, object or function, or holds one
--- scalar.
---@param head string
---@return boolean
local function is_binary(head)
   local a, b, c = head:match("^\2%z%z%z(.)(.)(.)%z")
   local string_end = a and 8 + a:byte() + 256 * b:byte() + 65536 * c:byte()
   return head:find("^[\3\4\7\8]%z%z%z\1%z%z%z") ~= nil
      or head:find("^\1%z%z%z........$") ~= nil
      or head:find("^\5%z%z%z[%z\1]%z%z%z$") ~= nil
      or head == "\0\0\0\0"
      or (a ~= nil and #head == math.min(string_end, HEAD_BYTES))
end

--- A table of numbers looks like a column of them, so it counts only if its structure adds up.
---@param head string
---@return boolean
local function is_table_of_numbers(head)
   local line, to_come, tables = head:gmatch("([^\n]*)\n"), 1, 0
   while to_come > 0 do
      local tag, value = line(), line()
      if tag == "3" and tonumber(value) == tables + 1 then
         tables, to_come = tables + 1, to_come + 2 * (tonumber((line())) or 0)
      elseif not value or not (tag == "1" or tag == "3" or tag == "5") then
         return not value and #head == HEAD_BYTES
      end
      to_come = to_come - 1
   end
   return tables > 0 and not line()
end

---@param head string
---@return boolean
function t7.recognises(head)
   if not head:find("^[34]\r?\n1\r?\n%d+\r?\n") then
      return is_binary(head)
   end
   return head:find("\n2\r?\n%d+\r?\n[%a_]") ~= nil
      or head:find("\n4\r?\n%d+\r?\n%d+\r?\n%a") ~= nil
      or head:find("^4\r?\n1\r?\n%d+\r?\n%a") ~= nil
      or is_table_of_numbers(head)
end

--- A table that is being filled. Keys and values alternate, so an odd `to_come` awaits a value.
---@class grain.T7Frame
---@field holder table
---@field to_come integer
---@field key any

---@param who string
---@param frame grain.T7Frame
---@param value any
local function store(who, frame, value)
   if frame.to_come % 2 == 1 then
      frame.holder[frame.key] = value
   elseif value == nil or value ~= value then
      errors.raise("%s: it is damaged: a table has the key %s", who, tostring(value))
   end
   frame.key, frame.to_come = value, frame.to_come - 1
end

--- Returns the file's value, and the set of placeholders for its functions.
---@param who string
---@param ... any the iterator of its tokens
---@return any, table<table, true>
local function build(who, ...)
   local root, begun, functions = {}, {}, {}
   local frames = { { holder = root, to_come = 1, key = 1 } }
   for place, kind, value, class in ... do
      local inner
      if kind == "table" then
         inner = { holder = { _class = class }, to_come = 2 * value }
         value = inner.holder
      elseif kind == "function" then
         inner, value = { holder = {}, to_come = 1, key = "upvalues" }, { _class = "function" }
         functions[value] = true
      elseif kind == "repeat" then
         value = begun[value]
      end
      begun[place] = type(value) == "table" and value or nil
      store(who, frames[#frames], value)
      frames[#frames + 1] = inner
      if #frames > DEEPEST + 1 then
         errors.raise("%s: its tables are nested more than %d deep", who, DEEPEST)
      end
      while frames[1] and frames[#frames].to_come == 0 do
         frames[#frames] = nil
      end
   end
   return root[1], functions
end

---@param path string
---@param root any
---@param functions table<table, true>
local function report_functions(path, root, functions)
   local count, names = 0, {}
   for _ in entries(functions) do
      count = count + 1
   end
   listing.search(root, function(value, name)
      names[#names + 1] = functions[value] and #names < MOST_FUNCTIONS_SHOWN and printing.quoted(name) or nil
   end)
   local message = "grain: %s: left out %d Lua function%s, which grain never runs: %s%s"
   printing.warn(
      message,
      path,
      count,
      count > 1 and "s" or "",
      table.concat(names, ", "),
      count > #names and " and others" or ""
   )
end

---@param path string
---@return any
function t7.read(path)
   local root, functions = build("load: " .. path, tensor_files.t7_tokens(path, true))
   if next(functions) then
      report_functions(path, root, functions)
   end
   return root
end

--- Lists the tensors, the objects by class, and the other values by type.
---@param path string
---@return grain.ListedItem[]
function t7.list(path)
   local items = {}
   listing.search(build("inspect: " .. path, tensor_files.t7_tokens(path, false)), function(value, name)
      if handles.is_tensor(value) then
         items[#items + 1] = { name = name, shape = value.shape, dtype = value.dtype }
      elseif type(value) ~= "table" or value._class then
         items[#items + 1] =
            { name = name, dtype = type(value) == "table" and tostring(value._class) or type(value) }
      end
   end)
   return items
end

return t7
