-- Series of points: taking them from tensors and lists, and thinning them to what a picture can show.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"
local tables = require "grain.tensor.tables"
local tensor = require "grain.tensor.tensor"
local text = require "grain.plot.text"

local floor = math.floor

local MOST_SERIES, MOST_VERTICES, LEAST_LOGGED = 100, 20000, 1e-300

local series = {}

--- Its arrays are copies, and count from 0.
---@class grain.Series
---@field name? string
---@field count integer
---@field x? table<integer, number> 1, 2, ... if absent
---@field y table<integer, number>

--- A float64 tensor on the CPU, from a tensor, a list of numbers or of tensors of one element, or a list of
--- lists.
---@param who string
---@param name string
---@param value any
---@return grain.Tensor
function series.tensor(who, name, value)
   if handles.is_tensor(value) then
      return (value:detach():to("cpu"):to("float64"))
   elseif not check.is_list_of(value, check.any().test) then
      errors.raise(
         "%s: '%s' must be a tensor or a list of numbers, not %s",
         who,
         name,
         errors.describe(value)
      )
   end
   local numbers = {}
   for i, item in ipairs(value) do
      numbers[i] = handles.is_tensor(item) and item:numel() == 1 and item:item() or item
      if type(numbers[i]) ~= "number" and not check.is_plain(item) then
         errors.raise("%s: '%s' must hold numbers, but has %s at %d", who, name, errors.describe(item), i)
      end
   end
   return (tensor.from_table(numbers, { dtype = "float64" }))
end

--- As `tensor`, for a vector or a matrix of one column.
---@param who string
---@param name string
---@param value any
---@return grain.Tensor
function series.vector(who, name, value)
   local x = series.tensor(who, name, value)
   if x.ndim > 1 and x:numel() ~= x:size(1) then
      errors.raise("%s: '%s' must be a vector, not of shape %s", who, name, tables.shape_text(x.shape))
   end
   return (x:flatten())
end

---@param who string
---@param count integer
function series.check_count(who, count)
   if count > MOST_SERIES then
      errors.raise("%s: %d series are more than the limit of %d", who, count, MOST_SERIES)
   end
end

---@param who string
---@param name any
---@param x grain.Tensor?
---@param y grain.Tensor
---@return grain.Series
function series.new(who, name, x, y)
   if x and x:numel() ~= y:numel() then
      errors.raise("%s: there are %d values of x but %d of y", who, x:numel(), y:numel())
   end
   return {
      name = name and text.clean(name),
      count = y:numel(),
      x = x and native.values(x),
      y = native.values(y),
   }
end

--- The vectors in `y`, and their keys if it has any: it is one vector, a matrix with one in each column, or
--- a list or a record of them.
---@param who string
---@param y any
---@return grain.Tensor[], string[]
function series.vectors(who, y)
   local vectors, keys = {}, check.is_plain(y) and check.names(y) or {}
   local first = check.is_plain(y) and y[1] --[[@as any]]
   if keys[1] and first then
      errors.raise(
         "%s: 'y' has both items and the key '%s'; options go in a table of their own",
         who,
         keys[1]
      )
   elseif keys[1] or check.is_plain(first) or (handles.is_tensor(first) and first:numel() ~= 1) then
      for i = 1, math.max(#keys, #y) do
         vectors[i] = series.vector(who, keys[i] or "y", y[keys[i] or i])
      end
   elseif handles.is_tensor(y) and y.ndim == 2 then
      series.check_count(who, y:size(2))
      for j = 1, y:size(2) do
         vectors[j] = series.vector(who, "y", y:select(2, j))
      end
   else
      vectors[1] = series.vector(who, "y", y)
   end
   series.check_count(who, #vectors)
   return vectors, keys
end

--- A list of `count` labels, from a tensor or a list.
---@param who string
---@param labels any
---@param count integer
---@return (string|number)[]
function series.labels(who, labels, count)
   labels = handles.is_tensor(labels) and series.vector(who, "labels", labels):totable() or labels
   if #labels ~= count then
      errors.raise("%s: 'labels' must have %d values, not %d", who, count, #labels)
   end
   return labels
end

--- A label as it is shown: by its name, if it is a class that has one.
---@param label string|number
---@param names? table
---@return string
function series.name_of(label, names)
   return (text.clean(names and type(label) == "number" and names[label + 1] or label))
end

--- Whether a value has a place on an axis.
---@param value number
---@param extent grain.Extent
---@return boolean
function series.shows(value, extent)
   if extent.fixed then
      return value >= extent.low and value <= extent.high
   end
   return value < math.huge and value > (extent.log and LEAST_LOGGED or -math.huge)
end

---@param extent grain.Extent
---@param value number
local function include(extent, value)
   extent.low, extent.high = math.min(extent.low, value), math.max(extent.high, value)
   extent.whole = extent.whole and value == floor(value)
end

--- Widens the extents to hold a series, and returns how many of its points they cannot show.
---@param s grain.Series
---@param across grain.Extent
---@param up grain.Extent
---@return integer
function series.measure(s, across, up)
   local hidden = 0
   for i = 0, s.count - 1 do
      local x, y = s.x and s.x[i] or i + 1, s.y[i]
      if series.shows(x, across) and series.shows(y, up) then
         include(across, x)
         include(up, y)
      else
         hidden = hidden + 1
      end
   end
   return hidden
end

--- A chart's points lie from (0, 0) at the bottom left to (width, height).
---@class grain.Canvas
---@field chart grain.Chart
---@field x grain.Axis
---@field y grain.Axis
---@field width number
---@field height number

---@param s grain.Series
---@param canvas grain.Canvas
---@param i integer
---@return number?, number
local function place(s, canvas, i)
   local x, y = s.x and s.x[i] or i + 1, s.y[i]
   if series.shows(x, canvas.chart.x) and series.shows(y, canvas.chart.y) then
      return canvas.x:share(x) * canvas.width, canvas.y:share(y) * canvas.height
   end
   return nil, 0
end

--- One point for each square of side `spacing` that has any, as x1, y1, x2, y2, ...
---@param s grain.Series
---@param canvas grain.Canvas
---@param spacing number
---@return number[]
function series.dots(s, canvas, spacing)
   local dots, seen = {}, {}
   for i = 0, s.count - 1 do
      local x, y = place(s, canvas, i)
      local square = x and floor(x / spacing + 0.5) * 2 ^ 14 + floor(y / spacing + 0.5)
      if square and not seen[square] then
         seen[square], dots[#dots + 1], dots[#dots + 2] = true, x, y
      end
   end
   return dots
end

--- The line as strokes, each x1, y1, x2, y2, ..., which end where points are hidden. Of the points that pass
--- through one column of pixels it keeps the first, the lowest, the highest and the last, which look the
--- same as all of them (Jugel et al., 2014). A line that doubles back is thinned further if it must be.
---@param s grain.Series
---@param canvas grain.Canvas
---@param stride? integer
---@return number[][]
function series.strokes(s, canvas, stride)
   local strokes, stroke, vertices, broken = {}, {}, 0, true
   local column, passed = nil, 0
   for i = 0, s.count - 1, stride or 1 do
      local x, y = place(s, canvas, i)
      if x and floor(x) ~= column then
         column, passed = floor(x), 0
         if broken then
            stroke = {}
            strokes[#strokes + 1] = stroke
         end
      end
      local last = #stroke
      if x and passed < 4 then
         stroke[last + 1], stroke[last + 2], passed, vertices = x, y, passed + 1, vertices + 1
      elseif x then
         local a, b, c = stroke[last - 4], stroke[last - 2], stroke[last]
         stroke[last - 4], stroke[last - 2] = math.min(a, b, c), math.max(a, b, c)
         stroke[last - 1], stroke[last] = x, y
      end
      broken = not x
      if vertices > MOST_VERTICES then
         return series.strokes(s, canvas, math.ceil(s.count / MOST_VERTICES))
      end
   end
   return strokes
end

return series
