-- The runtime's readers and writers of other tools' files.

local C = require "grain.ffi.library"
local check = require "grain.check"
local entries = require "grain.entries"
local errors = require "grain.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local exchange = {}

---@param path string
---@param with_data boolean
---@return string
local function reader_name(path, with_data)
   return (with_data and "load: " or "inspect: ") .. path
end

-- Named tensors --------------------------------------------------------------------------------

---@alias grain.ExchangeFormat "safetensors"|"npy"|"npz"

--- Without data, an array that grain has no dtype for is given as false.
---@param format grain.ExchangeFormat
---@param path string
---@param only string?
---@param with_data boolean
---@return table<string, grain.Tensor>
local function read(format, path, only, with_data)
   ---@type any
   local cursor, named, who = ffi.new("const char *[1]"), {}, reader_name(path, with_data)
   handles.safe_point()
   local count = C.grb_exchange_read(handles.state, "GRB_" .. format:upper(), path, only, with_data, cursor)
   local repeated
   for i = 1, handles.check(count, who) do
      local name = ffi.string(cursor[0])
      repeated = repeated or named[name] ~= nil and name
      named[name], cursor[0] = handles.result(i - 1) or false, cursor[0] + #name + 1
   end
   C.grb_forget_exchange()
   if repeated then
      errors.raise("%s: two of its tensors are both named '%s'", who, repeated)
   end
   return named
end

--- All the tensors by name, or else the one called `name`.
---@param format grain.ExchangeFormat
---@param path string
---@param name? string
---@return any
function exchange.read(format, path, name)
   local named = read(format, path, name, true)
   if name and next(named) == nil then
      check.unknown("load: " .. path, "name", name, read(format, path, nil, false))
   end
   return named[name] or named
end

--- Describes the tensors, in the order of their names, without reading them.
---@param format grain.ExchangeFormat
---@param path string
---@return grain.ListedItem[]
function exchange.list(format, path)
   local named, rows = read(format, path, nil, false), {}
   for i, name in ipairs(check.names(named)) do
      local x = named[name]
      rows[i] = x and { name = name, shape = x.shape, dtype = x.dtype }
         or { name = name, problem = "grain has no dtype for it" }
   end
   return rows
end

--- Raises unless `named` is a flat table from names to tensors.
---@param format grain.ExchangeFormat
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

-- Torch7 ---------------------------------------------------------------------------------------

--- The kinds of runtime/io/t7.h, in order.
local T7_KINDS = { [0] = "nil", "boolean", "number", "string", "tensor", "table", "function", "repeat" }

--- Parses a .t7 file, and iterates over its tokens, each as a place, a kind and what that has: a value;
--- a table's count of entries and its class; or the place that is repeated.
---@param path string
---@param with_data boolean
---@return fun(): integer?, string, any, string?
function exchange.t7_tokens(path, with_data)
   ---@type any
   local t7, place = ffi.new("grb_t7"), -1
   handles.safe_point()
   local count = C.grb_read_t7(handles.state, path, with_data, t7)
   local tensors = handles.results(handles.check(count, reader_name(path, with_data)))
   return function()
      place = place + 1
      if place == t7.count then
         return C.grb_forget_exchange()
      end
      local token = t7.tokens[place]
      local kind, number = T7_KINDS[token.kind], token.number
      if kind == "boolean" then
         return place, kind, number ~= 0
      elseif kind == "string" then
         return place, kind, ffi.string(t7.texts + token.text, number)
      elseif kind == "tensor" then
         return place, kind, tensors[number + 1]
      end
      return place,
         kind,
         kind ~= "nil" and number or nil,
         token.text >= 0 and ffi.string(t7.texts + token.text) or nil
   end
end

return exchange
