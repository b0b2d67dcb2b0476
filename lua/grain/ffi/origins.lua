-- A tensor's origin: the layout that its values came in, which ops propagate. See runtime/dispatch/origin.h.

local C = require "grain.ffi.library"
local bit = require "bit"
local handles = require "grain.ffi.handles"

local origins = {}

--- "unknown" is for a tensor that could be in either.
---@alias grain.Layout "grain"|"torch"|"unknown"

local LAYOUTS, BITS = { "grain", "torch", "unknown" }, { grain = 1, torch = 2, unknown = 3 }
local TRANSPOSED, REARRANGED, IN_CHAIN = 4, 8, 16

--- The layout of the tensors that it was computed from, if they had one, and what has happened since.
---@param x grain.Tensor
---@return grain.Layout?, "transposed"|"rearranged"|nil
function origins.of(x)
   local bits = handles.check(C.grb_origin(handles.state, handles.id(x)))
   local change = bit.band(bits, REARRANGED) > 0 and "rearranged" or nil
   return LAYOUTS[bit.band(bits, BITS.unknown)],
      change or bit.band(bits, TRANSPOSED) > 0 and "transposed" or nil
end

--- Sets a tensor's layout. A parameter or buffer keeps its own.
---@param x grain.Tensor
---@param layout grain.Layout?
function origins.set(x, layout)
   handles.check(C.grb_set_origin(handles.state, handles.id(x), BITS[layout] or 0))
end

---@param x grain.Tensor a new parameter or buffer
function origins.set_in_chain(x)
   handles.check(C.grb_set_origin(handles.state, handles.id(x), BITS.grain + IN_CHAIN))
end

return origins
