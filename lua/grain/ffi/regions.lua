-- Running code as a region of the autograd graph that keeps no saved values, and running it again.

local C = require "grain.ffi.library"
local custom_nodes = require "grain.ffi.custom_nodes"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local state, check = handles.state, handles.check

-- The FFI takes memory when it first looks a function up, and a region must end without any.
local end_region = C.grb_region_end

local regions = {}

---@param region ffi.cdata*
---@param ok boolean
---@param ... any the rest of what pcall returned
---@return any ...
local function finish(region, ok, ...)
   check(end_region(state, region, ok))
   return errors.propagate(ok, ...)
end

--- Calls `first()` as a region. Backward calls `again`, with stand-ins for the inputs, when it needs what the
--- region saved. Neither may yield.
---@param inputs grain.Tensor[]
---@param first function
---@param again fun(inputs: grain.Tensor[])
---@return any ...
function regions.run(inputs, first, again)
   local region
   -- Only a backward pass that holds the region calls this, so the pointer is good.
   local function answer()
      finish(
         region,
         pcall(function()
            again(handles.results(check(C.grb_region_reopen(state, region))))
         end)
      )
      return {}
   end
   local function register(...)
      custom_nodes.add(C.grb_region_token(region), answer)
      return ...
   end
   local function run()
      return errors.propagate(register(pcall(first)))
   end
   handles.safe_point()
   region = C.grb_region_begin(state, handles.ids(inputs), #inputs)
   check(region == nil and -1 or 0)
   return finish(region, pcall(run))
end

return regions
