-- Panels with two axes: lines, scattered points and histograms.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local native = require "grain.ffi.native"
local series = require "grain.plot.series"
local text = require "grain.plot.text"

local MOST_BINS, MOST_USUAL_BINS, LARGEST = 1000, 36, 1.7976931348623157e308

local chart = {}

---@class grain.Chart: grain.Panel
---@field kind "line"|"scatter"|"histogram"
---@field series grain.Series[] for a histogram, one, whose x holds the edges of the bins
---@field x grain.Extent
---@field y grain.Extent
---@field x_label? string
---@field y_label? string
---@field note? string
local Chart = { text = require "grain.plot.chart_text", svg = require "grain.plot.chart_svg" }
Chart.__index = Chart

local RANGE = check.rule("{ low, high }, with low below high", function(value)
   return check.is_list_of(value, check.number().test) and #value == 2 and value[1] < value[2]
end)()

local LABELS =
   { title = check.string(), x_label = check.string(), y_label = check.string(), log_y = check.boolean() }

chart.OPTIONS = check.merge(LABELS, { log_x = check.boolean(), x_range = RANGE, y_range = RANGE })

chart.HISTOGRAM_OPTIONS = check.merge(LABELS, {
   range = RANGE,
   bins = check.range(1, MOST_BINS)(),
})

---@param who string
---@param range number[]?
---@param log boolean?
---@return grain.Extent
local function extent_of(who, range, log)
   if range and log and range[1] <= 0 then
      errors.raise("%s: the range of a logarithmic axis must be above 0", who)
   end
   local low, high = unpack(range or { math.huge, -math.huge })
   local whole = not range or (low % 1 == 0 and high % 1 == 0)
   return { low = low, high = high, log = log, fixed = range ~= nil, whole = whole }
end

---@param self table
---@param given table
---@param hidden integer
---@param total integer
---@return grain.Chart
local function finish(self, given, hidden, total)
   self.title = given.title
   self.x_label = given.x_label and text.clean(given.x_label)
   self.y_label = given.y_label and text.clean(given.y_label)
   self.note = total == 0 and "no data"
      or hidden > 0 and ("%d of %d not finite or off the scale"):format(hidden, total)
      or nil
   return setmetatable(self, Chart)
end

---@param who string
---@param kind "line"|"scatter"
---@param list grain.Series[]
---@param given table checked
---@return grain.Chart
function chart.of_points(who, kind, list, given)
   local x, y = extent_of(who, given.x_range, given.log_x), extent_of(who, given.y_range, given.log_y)
   local hidden, total = 0, 0
   for _, s in ipairs(list) do
      hidden, total = hidden + series.measure(s, x, y), total + s.count
   end
   y.whole = y.whole and not y.fixed
   return (finish({ kind = kind, series = list, x = x, y = y }, given, hidden, total))
end

--- Whole numbers get bins that each hold equally many of them, so that no bar is tall by accident.
---@param x grain.Extent which it widens to the outer edges
---@param count integer of values
---@param bins integer?
---@return integer
local function choose_bins(x, count, bins)
   local usual = math.min(math.ceil(math.sqrt(count)), MOST_USUAL_BINS)
   if x.low > x.high then
      x.low, x.high = 0, 1
   elseif x.whole and not (bins or x.fixed) and math.max(-x.low, x.high) < 2 ^ 40 then
      local span = x.high - x.low + 1
      local width = span <= MOST_USUAL_BINS and 1 or math.ceil(span / usual)
      bins = math.ceil(span / width)
      x.low, x.high = x.low - 0.5, x.low - 0.5 + bins * width
   elseif x.high / 2 - x.low / 2 <= 0 then
      local margin = math.max(math.abs(x.low) / 1024, 0.5)
      x.low, x.high, bins = math.max(x.low - margin, -LARGEST), math.min(x.high + margin, LARGEST), bins or 1
   end
   return bins or math.max(usual, 1)
end

---@param who string
---@param values grain.Tensor
---@param given table checked
---@return grain.Chart
function chart.histogram(who, values, given)
   local x, data, total = extent_of(who, given.range), native.values(values), values:numel()
   local hidden = series.measure({ count = total, x = data, y = data }, x, extent_of(who))
   local bins, edges, counts = choose_bins(x, total - hidden, given.bins), {}, {}
   for k = 0, bins do
      edges[k], counts[k] = x.low * (1 - k / bins) + x.high * (k / bins), 0
   end
   local highest, half = 1, x.high / 2 - x.low / 2
   for i = 0, total - 1 do
      if series.shows(data[i], x) then
         local k = math.min(math.floor((data[i] / 2 - x.low / 2) / half * bins), bins - 1)
         counts[k] = counts[k] + 1
         highest = math.max(highest, counts[k])
      end
   end
   x.whole = x.whole and not x.fixed
   local y = { low = given.log_y and 0.5 or 0, high = highest, log = given.log_y, whole = true }
   local bars = { count = bins, x = edges, y = counts }
   return (finish({ kind = "histogram", series = { bars }, x = x, y = y }, given, hidden, total))
end

return chart
