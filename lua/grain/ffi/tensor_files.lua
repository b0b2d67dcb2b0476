-- The runtime's readers and writers of safetensors, .npy, .npz and .t7 files.

local C = require "grain.ffi.library"
local c_string = require "grain.ffi.c_string"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local next = require "grain.core.next"

local tensor_files = {}

---@param path string
---@param with_data boolean
---@return string
local function reader_name(path, with_data)
   return (with_data and "load: " or "inspect: ") .. path
end

---@alias grain.ExchangeFormat "safetensors"|"npy"|"npz"

--- What a file says besides its tensors: safetensors' metadata, or the comments of an archive's members.
---@alias grain.Notes table<string, string>

--- Reads the next of the NUL-terminated strings that C has concatenated.
---@param cursor any
---@return string
local function next_text(cursor)
   local text = ffi.string(cursor[0])
   cursor[0] = cursor[0] + #text + 1
   return text
end

--- Without data, an array that grain has no dtype for is given as false.
---@param format grain.ExchangeFormat
---@param path string
---@param only string?
---@param with_data boolean
---@param who? string
---@return table<string, grain.Tensor>, grain.Notes
local function read(format, path, only, with_data, who)
   ---@type any
   local cursor, note_count = ffi.new("const char *[1]"), ffi.new("int[1]")
   local named, notes = {}, {}
   who = who or reader_name(path, with_data)
   c_string(who .. ": the name", only)
   handles.safe_point()
   local count =
      C.grb_exchange_read(handles.state, "GRB_" .. format:upper(), path, only, with_data, cursor, note_count)
   local repeated
   for i = 1, handles.check(count, who) do
      local name = next_text(cursor)
      repeated = repeated or named[name] ~= nil and name
      named[name] = handles.result(i - 1) or false
   end
   for _ = 1, note_count[0] do
      local key = next_text(cursor)
      notes[key] = next_text(cursor)
   end
   C.grb_forget_exchange()
   if repeated then
      errors.raise("%s: two of its tensors are both named '%s'", who, repeated)
   end
   return named, notes
end

--- All the tensors by name, or only those of the one called `name`.
---@param format grain.ExchangeFormat
---@param path string
---@param name? string
---@return table<string, grain.Tensor>, grain.Notes
function tensor_files.read(format, path, name)
   local named, notes = read(format, path, name, true)
   if name and next(named) == nil then
      check.unknown("load: " .. path, "name", name, (read(format, path, nil, false)))
   end
   return named, notes
end

--- Tensors that have only shapes and dtypes, or false where grain has no dtype.
---@param format grain.ExchangeFormat
---@param path string
---@param who? string begins a message
---@return table<string, grain.Tensor>, grain.Notes
function tensor_files.describe(format, path, who)
   return read(format, path, nil, false, who)
end

--- Lists what `describe` gave, in the order of the names.
---@param named table<string, grain.Tensor>
---@return grain.ListedItem[]
function tensor_files.list(named)
   local rows = {}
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
function tensor_files.check(format, path, named)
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
end

---@param format grain.ExchangeFormat
---@param path string
---@param named table<string, grain.Tensor> which has passed `check`
---@param notes grain.Notes
function tensor_files.write(format, path, named, notes)
   local names, keys, tensors = check.names(named), check.names(notes), {}
   for i, name in ipairs(names) do
      tensors[i] = named[name]
   end
   for _, key in ipairs(keys) do
      names[#names + 1] = key .. "\0" .. notes[key]
   end
   local texts, ids = table.concat(names, "\0"), handles.ids(tensors)
   local status =
      C.grb_exchange_write(handles.state, "GRB_" .. format:upper(), path, texts, ids, #tensors, #keys)
   handles.check(status, "save: " .. path)
end

--- The kinds of runtime/io/t7/t7.h, in order.
local T7_KINDS = { [0] = "nil", "boolean", "number", "string", "tensor", "table", "function", "repeat" }

--- It is not a closure, since a JIT trace would keep one alive, with the file's tensors.
---@param file { t7: any, tensors: grain.Tensor[] }
---@param last integer the place of the token before
---@return integer?, string?, any, string?
local function next_token(file, last)
   local t7, place = file.t7, last + 1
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
      return place, kind, file.tensors[number + 1]
   end
   return place,
      kind,
      kind ~= "nil" and number or nil,
      token.text >= 0 and ffi.string(t7.texts + token.text) or nil
end

--- Parses a .t7 file, and iterates over its tokens, each as a place, a kind and what that has: a value;
--- a table's count of entries and its class; or the place that is repeated.
---@param path string
---@param with_data boolean
---@return function, table, integer
function tensor_files.t7_tokens(path, with_data)
   local t7 = ffi.new("grb_t7")
   handles.safe_point()
   local count = C.grb_read_t7(handles.state, path, with_data, t7)
   local tensors = handles.results(handles.check(count, reader_name(path, with_data)))
   return next_token, { t7 = t7, tensors = tensors }, -1
end

return tensor_files
