-- The runtime's readers and writers of other tools' files.

local C = require "grain.ffi.library"
local check = require "grain.check"
local entries = require "grain.entries"
local errors = require "grain.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local exchange = {}

---@param format string
---@param path string
---@param with_data boolean
---@return table<string, grain.Tensor>
local function read(format, path, with_data)
   ---@type any
   local cursor, named = ffi.new("const char *[1]"), {}
   handles.safe_point()
   local count = C.grb_exchange_read(handles.state, "GRB_" .. format:upper(), path, with_data, cursor)
   for i = 1, handles.check(count, (with_data and "load: " or "inspect: ") .. path) do
      local name = ffi.string(cursor[0])
      named[name], cursor[0] = handles.result(i - 1), cursor[0] + #name + 1
   end
   return named
end

---@param format "safetensors"
---@param path string
---@return table<string, grain.Tensor>
function exchange.read(format, path)
   return (read(format, path, true))
end

--- Describes the tensors, in the order of their names, without reading them.
---@param format "safetensors"
---@param path string
---@return { name: string, shape: integer[], dtype: string }[]
function exchange.list(format, path)
   local named, rows = read(format, path, false), {}
   for i, name in ipairs(check.names(named)) do
      rows[i] = { name = name, shape = named[name].shape, dtype = named[name].dtype }
   end
   return rows
end

--- Raises unless `named` is a flat table from names to tensors.
---@param format "safetensors"
---@param path string
---@param named any
function exchange.write(format, path, named)
   local function refuse(what, ...)
      local message = "save: %s: %s holds only tensors with names, not %s; save it as .h5"
      errors.raise(message, path, format, what:format(...))
   end
   if not check.is_plain(named) then
      refuse("%s by itself", errors.describe(named))
   end
   for name, value in entries(named) do
      if type(name) ~= "string" or name:find("%z") then
         refuse("the key %s", errors.describe(name))
      elseif not handles.is_tensor(value) then
         refuse("%s (at '%s')", errors.describe(value), name)
      end
   end
   local names, tensors = check.names(named), {}
   for i, name in ipairs(names) do
      tensors[i] = named[name]
   end
   local joined, ids = table.concat(names, "\0"), handles.ids(tensors)
   local status = C.grb_exchange_write(handles.state, "GRB_" .. format:upper(), path, joined, ids, #names)
   handles.check(status, "save: " .. path)
end

return exchange
