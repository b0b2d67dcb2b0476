-- The modules of this install, and the versions of their libraries.

local C = require "grain.ffi.library"
local ffi = require "ffi"

local features = {}

---@param text any
---@return string?
local function optional(text)
   return text ~= nil and ffi.string(text) or nil
end

--- Loads a module. Returns nil, or else why not: an empty string if it was not built.
---@param name string
---@return string?
function features.problem(name)
   return optional(C.grb_module_problem(name))
end

---@return string?
function features.blas_version()
   return optional(C.grb_blas_version())
end

if not pcall(ffi.typeof, "grb_hdf5_version") then
   ffi.cdef "typedef unsigned grb_hdf5_version[3]; int H5get_libversion(unsigned *, unsigned *, unsigned *);"
end

--- Call it only if the module loads.
---@return string
function features.hdf5_version()
   ---@type any, any
   local module, parts =
      ffi.load(package.searchpath("grain.libgrain_hdf5", package.cpath) or ""), ffi.new("grb_hdf5_version")
   module.H5get_libversion(parts, parts + 1, parts + 2)
   return ("%d.%d.%d"):format(parts[0], parts[1], parts[2])
end

return features
