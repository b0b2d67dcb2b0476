-- The runtime's part in `vmap` and the other function transforms.

local C = require "grain.ffi.library"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"

local state, check, id, ids = handles.state, handles.check, handles.id, handles.ids

-- The FFI takes memory when it first looks a function up, and a level must close without any.
local close_level = C.grb_close_level

local transforms = {}

local depth = 0

--- Whether a vmap is running.
---@return boolean
function transforms.is_mapping()
   return depth > 0
end

---@param ... any what pcall returned
---@return any ...
local function finish(...)
   close_level(state)
   depth = depth - 1
   return errors.propagate(...)
end

--- Calls `fn(...)`, which must not yield, as a vmap over `size` samples.
---@param who string
---@param size integer
---@param samples_draw_alike boolean
---@param fn function
---@param ... any
---@return any ...
function transforms.at_new_level(who, size, samples_draw_alike, fn, ...)
   check(C.grb_open_level(state, size, samples_draw_alike), who)
   depth = depth + 1
   return finish(pcall(fn, ...))
end

--- A view of `x` whose first axis is the innermost vmap's.
---@param x grain.Tensor
---@return grain.Tensor
function transforms.map(x)
   handles.safe_point()
   check(C.grb_map(state, id(x)))
   return handles.result(0)
end

--- The samples of `x` in the innermost vmap, along a new first axis.
---@param x grain.Tensor
---@return grain.Tensor
function transforms.unmap(x)
   handles.safe_point()
   check(C.grb_unmap(state, id(x)))
   return handles.result(0)
end

--- Whether a gradient of the outputs could reach any leaf but the known ones.
---@param outputs grain.Tensor[]
---@param known grain.Tensor[]
---@return boolean
function transforms.reaches_other_leaves(outputs, known)
   return check(C.grb_reaches_other_leaves(state, ids(outputs), #outputs, ids(known), #known)) == 1
end

return transforms
