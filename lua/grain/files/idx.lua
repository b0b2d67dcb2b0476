-- IDX as a file format: one tensor, gzipped or not.

local data_sets = require "grain.ffi.data_sets"
local native = require "grain.ffi.native"

return {
   name = "IDX",
   extensions = { ".idx" },
   layout = "grain",
   recognises = data_sets.looks_like_idx,
   read = native.read_idx,
   list = function(path)
      local shape, dtype = data_sets.describe_idx(path)
      return { { name = "data", shape = shape, dtype = dtype } }
   end,
}
