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

--- Call it only if the module loads.
---@return string
function features.hdf5_version()
   return ffi.string(C.grb_hdf5_version())
end

return features
