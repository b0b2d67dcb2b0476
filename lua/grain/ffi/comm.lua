-- Communication between the ranks of a job. Callers have checked the types.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"

local state, id, check = handles.state, handles.id, handles.check

--- `rank` counts from 0.
local comm = { rank = C.grb_rank(), size = C.grb_ranks() }

comm.COMBINERS = { sum = 0, mean = 0, product = 1, min = 2, max = 3 }

local is_open = comm.size == 1

--- Joins the job, the first time.
---@param who string
function comm.open(who)
   if not is_open then
      check(C.grb_open_world(state, not native.threads_chosen), who)
      is_open = true
   end
   handles.safe_point()
end

---@param who string
---@param x grain.Tensor
---@param how string one of the combiners
function comm.all_reduce(who, x, how)
   comm.open(who)
   check(C.grb_all_reduce(state, id(x), comm.COMBINERS[how], how == "mean"), who)
end

--- The same for a list of numbers.
---@param who string
---@param numbers number[]
---@param how string
---@return number[]
function comm.combine(who, numbers, how)
   local x = native.from_values({ #numbers }, #numbers, "float64", function(values)
      for i, number in ipairs(numbers) do
         values[i - 1] = number
      end
   end)
   comm.all_reduce(who, x, how)
   return x:totable()
end

---@param who string
---@param x grain.Tensor
---@param root integer
function comm.broadcast(who, x, root)
   comm.open(who)
   check(C.grb_broadcast(state, id(x), root), who)
end

--- Every rank's tensor, along a new first axis.
---@param who string
---@param x grain.Tensor
---@return grain.Tensor
function comm.all_gather(who, x)
   comm.open(who)
   check(C.grb_all_gather(state, id(x)), who)
   return handles.result(0)
end

--- Every rank's string, of any length.
---@param who string
---@param own string
---@return string[]
function comm.gather_strings(who, own)
   local lengths = {}
   for rank = 0, comm.size - 1 do
      lengths[rank + 1] = rank == comm.rank and #own or 0
   end
   lengths = comm.combine(who, lengths, "sum")
   local longest, strings = math.max(unpack(lengths)), {}
   ---@type any
   local all = ffi.new("char[?]", longest * comm.size)
   check(C.grb_gather_bytes(state, own .. ("\0"):rep(longest - #own), longest, all), who)
   for i, length in ipairs(lengths) do
      strings[i] = ffi.string(all + (i - 1) * longest, length)
   end
   return strings
end

---@param who string
function comm.barrier(who)
   comm.open(who)
   check(C.grb_barrier(state), who)
end

---@param muted boolean
function comm.mute_output(muted)
   C.grb_mute_output(muted)
end

--- runtime/comm/buckets.h describes these.
---@class grain.Buckets
---@field pointer ffi.cdata*
local Buckets = {}
Buckets.__index = Buckets

---@param parameters grain.Tensor[]
---@return grain.Buckets
function comm.buckets(parameters)
   ---@type any
   local made = ffi.new("gr_buckets *[1]")
   comm.open("fit")
   check(C.grb_new_buckets(state, handles.ids(parameters), #parameters, made), "fit")
   return setmetatable({ pointer = ffi.gc(made[0], C.grb_free_buckets) }, Buckets)
end

function Buckets:watch()
   C.grb_watch_buckets(self.pointer)
end

function Buckets:flush()
   check(C.grb_flush_buckets(state, self.pointer), "fit")
end

function Buckets:finish()
   check(C.grb_finish_buckets(state, self.pointer), "fit")
end

function Buckets:free()
   C.grb_free_buckets(ffi.gc(self.pointer, nil))
   self.pointer = nil
end

return comm
