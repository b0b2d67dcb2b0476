-- HDF5: grain's own format, which holds any value that can be saved, and other tools' files.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local library = require "grain.ffi.hdf5"
local read = require "grain.files.hdf5.read"
local write = require "grain.files.hdf5.write"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local hdf5 = { name = "HDF5", extensions = { ".h5", ".hdf5", ".ckpt" }, layout = "grain" }

local SIGNATURE = "\137HDF\r\n\26\n"

local RANGE = check.list("a position or a range", check.integer().test, 0, true)()
local SLICE = check.rule("a position, or a list of positions and { first, last, step }", function(value)
   return check.integer().test(value) or check.is_list_of(value, RANGE.test)
end)

hdf5.read_options = { name = check.string(""), slice = SLICE(), attributes = check.boolean(false) }

--- A user block may come before the signature, as in MATLAB's files.
---@param head string
---@return boolean
function hdf5.recognises(head)
   for _, offset in ipairs({ 0, 512, 1024, 2048 }) do
      if head:sub(offset + 1, offset + #SIGNATURE) == SIGNATURE then
         return true
      end
   end
   return false
end

---@alias grain.H5Source string|{ bytes: string } a path, or a file's content

---@param root grain.H5Object
---@param options { name: string, slice?: any, attributes: boolean }
---@param lazily boolean
---@return any
local function chosen(root, options, lazily)
   local object = read.find(root, options.name)
   if options.attributes and options.slice then
      errors.raise("%s: attributes have no slices", root.who)
   elseif options.attributes then
      return read.attributes(object)
   elseif options.slice then
      return read.slice(object, options.slice)
   end
   return read.value(object, lazily)
end

--- With `use`, large tensors are left unread, and the value is passed to `use` while the file is open.
---@param source grain.H5Source
---@param options table
---@param use? fun(value: any): ...
---@return any ...
function hdf5.read(source, options, use)
   local who = type(source) == "string" and "load: " .. source or "deserialize"
   return library.open(who, source):use(function(root)
      if use then
         return use(chosen(root, options, true))
      end
      return chosen(root, options, false)
   end)
end

hdf5.borrow = hdf5.read

---@param path string
---@return grain.ListedItem[]
function hdf5.list(path)
   return library.open("inspect: " .. path, path):use(read.list)
end

---@param value any
---@param path string? without one, it returns the file's content
---@param records grain.Records
---@return string?
function hdf5.write(value, path, _, records)
   local who = path and "save: " .. path or "serialize"
   return library.create(who, path, write.least_bytes(value)):use(write.file, value, records)
end

return hdf5
