-- `save`, `load` and `inspect`, which choose a format by the path's extension or the file's content.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local hdf5 = require "grain.files.hdf5"
local layouts = require "grain.files.layouts"
local lazy_require = require "grain.core.lazy_require"
local listing = require "grain.files.listing"
local load_into = require "grain.files.load_into"
local memory_files = require "grain.ffi.memory_files"
local native = require "grain.ffi.native"
local plain_data = require "grain.files.plain_data"
local rank_zero = require "grain.files.rank_zero"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local files = {}

--- The interface of a file format. Each is a module in this folder.
---@class grain.Format
---@field name string
---@field extensions string[] in lower case, each with its dot
---@field layout "grain"|"torch" that of a tensor for which a file records none
---@field recognises fun(head: string): boolean from the first 4 KB or less
---@field list fun(path: string): grain.ListedItem[]
---@field read fun(path: string, options: table): any
---@field write? fun(value: any, path: string, options: table, records: grain.Records) it gets no objects
---@field read_options? table<string, grain.Rule> its own, which are all that `read` is given
---@field write_options? table<string, grain.Rule>
---@field borrow? function as `read`, but passes the value, with `grain.Unread` tensors, to a third argument

--- A file has the first format that recognises it, so those with no signature come last. PyTorch's
--- zip archive may mention a .npy file, so it comes before npz.
local FORMATS =
   { "hdf5", "safetensors", "npy", "pytorch", "npz", "shards", "onnx", "t7", "image", "idx", "csv" }
local HEAD_BYTES = 4096

local LAYOUT = check.one_of({ "grain", "torch" })
local SAVE = { layout = LAYOUT, rename = check.callable() }
local LOAD = check.merge(SAVE, { into = load_into.TARGET, strict = check.boolean(true) })

---@param test fun(format: grain.Format): any
---@return grain.Format?
local function find_format(test)
   for _, name in ipairs(FORMATS) do
      local format = lazy_require("grain.files." .. name)
      if test(format) then
         return format
      end
   end
end

---@param path string
---@return grain.Format?
local function format_by_extension(path)
   local lower = path:lower()
   return find_format(function(format)
      for _, extension in ipairs(format.extensions) do
         if lower:sub(-#extension) == extension then
            return true
         end
      end
   end)
end

---@param head string
---@return grain.Format?
local function format_of_head(head)
   return find_format(function(format)
      return format.recognises(head)
   end)
end

---@param who string
---@param path any
---@return grain.Format
local function format_by_content(who, path)
   local head = native.read_head(who, check.argument(who, "path", path, check.path()), HEAD_BYTES)
   if head == "" then
      errors.raise("%s: %s: the file is empty", who, path)
   end
   local found = format_of_head(head)
   if not found then
      errors.raise("%s: %s: it is damaged, or in no format that grain reads", who, path)
   end
   return found --[[@as grain.Format]]
end

--- Checks the options, and separates those that every format takes from the format's own.
---@param who string
---@param given table?
---@param rules table<string, grain.Rule>
---@param format grain.Format
---@param own_rules table<string, grain.Rule>?
---@return table common, table own
local function split_options(who, given, rules, format, own_rules)
   local common, own = check.options(who, given, check.merge(rules, own_rules)), {}
   for name in entries(own_rules or {}) do
      own[name] = common[name]
   end
   common.default_layout = format.layout
   return common, own
end

--- Saves a value to a file. The write is atomic: an existing file is replaced whole or not at all. The
--- extension picks the format, and HDF5 is the default. `layout` ("grain" or "torch") and `rename` apply to
--- chains' tensors.
---@param value any nil, a tensor, chain, optimizer, schedule, loader or random state, or tables of those
---@param path string
---@param options? { layout?: "grain"|"torch", rename?: fun(name: string): string|false|nil }
function files.save(value, path, options)
   local format = format_by_extension(check.argument("save", "path", path, check.path())) or hdf5
   if format.name == "ONNX" then
      errors.raise("save: %s: grain.onnx.export writes ONNX models", path)
   elseif not format.write then
      errors.raise("save: %s: grain does not write such files; use .h5, .safetensors, .npz or .npy", path)
   end
   local common, own = split_options("save", options, SAVE, format, format.write_options)
   rank_zero.save(path, function()
      local reduced, records = plain_data.of("save: " .. path, value, common)
      format.write(reduced, path, own, records)
   end)
end

--- Gives every tensor in `value` the layout that the user says it has.
---@param value any
---@param layout "grain"|"torch"
local function declare_layout(value, layout)
   for _, holder in ipairs(plain_data.tables_in({ value })) do
      for _, item in entries(holder) do
         if handles.is_tensor(item) then
            layouts.mark(item, layout)
         end
      end
   end
end

---@param who string
---@param format grain.Format
---@param source any
---@param common table
---@param own table
---@return any ...
local function read(who, format, source, common, own)
   if not common.into then
      local value = plain_data.renamed(who, format.read(source, own), common.rename)
      if common.layout then
         declare_layout(value, common.layout)
      end
      return value
   end
   local function fill(stored)
      return load_into.fill(who, common.into, stored, common)
   end
   if format.borrow then
      return format.borrow(source, own, fill)
   end
   return fill(format.read(source, own))
end

--- Loads a file of any format as plain tables and tensors. With `into` (a chain, another object or a table of
--- them), it fills that instead, all or nothing, and returns the missing and the unexpected names. Either is
--- an error unless `strict = false`. It also takes `layout` and `rename`. `name` reads one tensor or group
--- alone. For HDF5, `slice` reads a part of that, and `attributes = true` its attributes.
---@param path string
---@param options? table
---@return any ...
function files.load(path, options)
   local format = format_by_content("load", path)
   local common, own = split_options("load", options, LOAD, format, format.read_options)
   return read("load: " .. path, format, path, common, own)
end

--- Returns, as a string, the HDF5 file that `save` would write. Options: `layout` and `rename`.
---@param value any
---@param options? { layout?: "grain"|"torch", rename?: fun(name: string): string|false|nil }
---@return string
function files.serialize(value, options)
   local common = split_options("serialize", options, SAVE, hdf5)
   local reduced, records = plain_data.of("serialize", value, common)
   return hdf5.write(reduced, nil, nil, records) --[[@as string]]
end

--- Loads a string from `serialize`, or the content of a file of any format. It takes the options of `load`.
---@param bytes string
---@param options? table
---@return any ...
function files.deserialize(bytes, options)
   local head = check.argument("deserialize", "bytes", bytes, check.string()):sub(1, HEAD_BYTES)
   local format = head ~= "" and format_of_head(head)
   if not format then
      return errors.raise("deserialize: the string is damaged, or in no format that grain reads")
   elseif format.name == "shards" then
      errors.raise("deserialize: the string is only an index of other files; deserialize each of those")
   end
   options = memory_files.options_after(bytes, options)
   local common, own = split_options("deserialize", options, LOAD, format, format.read_options)
   if format == hdf5 then
      return read("deserialize", hdf5, { bytes = bytes }, common, own)
   end
   return memory_files.with("deserialize", bytes, function(path)
      return read("deserialize", format, path, common, own)
   end)
end

--- Lists the tensors and other values in a file, each as `{ name, shape, dtype }`. The list prints as a
--- table.
---@param path string
---@return grain.Listing
function files.inspect(path)
   local format = format_by_content("inspect", path)
   return listing.new(path, format.name, format.list(path))
end

return files
