-- An axis: the range that it shows, where a value lies on it, and ticks at round numbers.

local floor, ceil, log10 = math.floor, math.ceil, math.log10

local LARGEST, TINY = 1.7976931348623157e308, 1e-300

--- What an axis must show. With no data, `low` is above `high`.
---@class grain.Extent
---@field low number
---@field high number
---@field log? boolean
---@field whole? boolean its ticks are whole numbers
---@field fixed? boolean it must not be widened

---@class grain.Axis
---@field low number
---@field high number
---@field log? boolean
---@field ticks number[]
---@field labels string[]
local Axis = {}
Axis.__index = Axis

--- Halving first keeps the widest ranges from overflowing.
---@param low number
---@param high number
---@return number
local function half_span(low, high)
   return high / 2 - low / 2
end

--- A range that ticks can divide, even for no data or for one value.
---@param extent grain.Extent
---@return number, number
local function usable_range(extent)
   local low, high = extent.low, extent.high
   if low > high then
      return extent.log and 1 or 0, extent.log and 10 or 1
   elseif half_span(low, high) > math.max(math.abs(high) * 1e-13, TINY) then
      return low, high
   elseif extent.log then
      return math.max(low / 2, TINY), math.min(math.max(high, TINY) * 2, LARGEST)
   end
   local margin = math.abs(low) < 100 * TINY and 1 or math.max(math.abs(low) / 10, extent.whole and 1 or 0)
   return math.max(low - margin, -LARGEST), math.min(high + margin, LARGEST)
end

--- The least of 1, 2, 5, 10, 20, ... that is no less than `least`.
---@param least number
---@return number
local function round_step(least)
   local unit = 10 ^ floor(log10(least))
   local ratio = least / unit - 1e-9
   return math.min(unit * (ratio <= 1 and 1 or ratio <= 2 and 2 or ratio <= 5 and 5 or 10), 1e308)
end

--- A tick with as many digits as tell it from one that is `step` away.
---@param value number
---@param step number
---@param largest number the magnitude of the largest tick, so that all have one form
---@return string
local function label(value, step, largest)
   local last_place = floor(log10(step) + 1e-9)
   if value == 0 then
      return "0"
   elseif largest < 1e6 and (largest >= 1e-3 or last_place >= -4) then
      return ("%." .. math.max(-last_place, 0) .. "f"):format(value)
   end
   local digits = math.max(floor(log10(math.abs(value)) + 1e-9) - last_place, 0)
   return (("%." .. digits .. "e"):format(value):gsub("%.?0*e%+?(%-?)0?", "e%1"))
end

---@param intervals integer at most
---@param whole? boolean
---@param widen? boolean to the ticks at each end
function Axis:tick_evenly(intervals, whole, widen)
   local step = round_step(math.max(half_span(self.low, self.high) / intervals * 2, whole and 1 or 0))
   local low, high = self.low / step, self.high / step
   local first, last = ceil(low - 1e-9), floor(high + 1e-9)
   if widen and math.max(-self.low, self.high) + step < LARGEST then
      first, last = floor(low + 1e-9), ceil(high - 1e-9)
      self.low, self.high = math.min(self.low, first * step), math.max(self.high, last * step)
   end
   for i = 1, last - first + 1 do
      self.ticks[i] = (first + i - 1) * step
      self.labels[i] = label(self.ticks[i], step, math.max(-first, last) * step)
   end
end

--- Ticks at powers of ten, and also at 2 and 5 times them if there is room.
---@param intervals integer
function Axis:tick_decades(intervals)
   local low, high = log10(self.low), log10(self.high)
   local stride = ceil((high - low) / intervals)
   for power = floor(low / stride) * stride, high + 1e-9, stride do
      for _, factor in ipairs(3 * (high - low) <= intervals + 2 and { 1, 2, 5 } or { 1 }) do
         local value = factor * 10 ^ power
         if value >= self.low * (1 - 1e-9) and value / (1 + 1e-9) <= self.high then
            self.ticks[#self.ticks + 1], self.labels[#self.ticks + 1] = value, label(value, 10 ^ power, value)
         end
      end
   end
end

--- Where a value lies, from 0 at `low` to 1 at `high`.
---@param value number
---@return number
function Axis:share(value)
   if self.log then
      return (log10(value) - log10(self.low)) / (log10(self.high) - log10(self.low))
   end
   return half_span(self.low, value) / half_span(self.low, self.high)
end

---@param extent grain.Extent
---@param intervals number about how many ticks there is room for
---@param widen? boolean whether it may run on to a round number at each end
---@return grain.Axis
return function(extent, intervals, widen)
   local self = setmetatable({ log = extent.log, ticks = {}, labels = {} }, Axis)
   self.low, self.high = usable_range(extent)
   intervals = math.max(floor(intervals), 2)
   if self.log and self.high / self.low >= 10 then
      self:tick_decades(intervals)
   else
      self:tick_evenly(intervals, extent.whole, widen and not (self.log or extent.fixed))
   end
   return self
end
