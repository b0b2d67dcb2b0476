-- HDF5 files of named tensors.

local check = require "grain.check"
local entries = require "grain.entries"
local native = require "grain.ffi.native"

local hdf5 = { name = "HDF5", extensions = { ".h5", ".hdf5" }, layout = "grain" }

function hdf5.recognises(head)
   return head:sub(1, 8) == "\137HDF\r\n\26\n"
end

function hdf5.write(named, path)
   local names, tensors = check.names(named), {}
   for i, name in ipairs(names) do
      tensors[i] = named[name]
      names[i] = "." .. name:gsub("[%%/%z]", function(byte)
         return ("%%%02X"):format(byte:byte())
      end)
   end
   native.save(path, names, tensors)
end

function hdf5.read(path)
   local named = {}
   for name, x in entries(native.load(path)) do
      named[name:gsub("^%.", ""):gsub("%%(%x%x)", function(hex)
         return string.char(tonumber(hex, 16))
      end)] = x
   end
   return named
end

return hdf5
