-- The FFI's own functions, for code that must recognise them without using them.

local ffi = require "ffi"

return {
   library = ffi,
   cdata_methods = debug.getmetatable(ffi.new("int[1]")),
   namespace_methods = debug.getmetatable(ffi.C),
}
