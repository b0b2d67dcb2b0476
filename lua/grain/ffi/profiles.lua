-- Recording the kernels that a function launches.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local profiles = {}

---@class grain.Event
---@field name string
---@field shapes string
---@field start number
---@field seconds number
---@field arithmetic number
---@field bytes number

--- False if a profile is already running.
---@return boolean
function profiles.begin()
   return C.grb_profile_begin()
end

---@return grain.Event[] events, number seconds, boolean truncated
function profiles.finish()
   ---@type any, any
   local truncated, event = ffi.new("bool[1]"), ffi.new("grb_event")
   local seconds, events = C.grb_profile_end(truncated), {}
   while handles.fence(C.grb_profile_event(#events, event)) do
      events[#events + 1] = {
         name = ffi.string(event.name),
         shapes = ffi.string(event.shapes),
         start = event.start,
         seconds = event.seconds,
         arithmetic = event.arithmetic,
         bytes = event.bytes,
      }
   end
   return events, seconds, truncated[0]
end

return profiles
