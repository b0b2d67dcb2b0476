-- Loads libgrain. Only the files in this folder touch the FFI.

local ffi = require "ffi"

local path = package.searchpath("grain.libgrain", package.cpath)
if not path then
   error("grain: grain/libgrain.so is not on package.cpath; install grain with `luarocks make`", 0)
end

-- Declarations outlive a module that a test runner unloads, and cannot be made twice.
if not pcall(ffi.typeof, "grb_state") then
   ffi.cdef(require "grain.ffi.declarations")
end

---@type any
local library = ffi.load(path)
return library
