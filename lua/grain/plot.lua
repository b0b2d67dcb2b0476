-- `grain.plot`: figures that print in a terminal and save as SVG or PNG.

local chart = require "grain.plot.chart"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local lazy_require = require "grain.core.lazy_require"
local new_figure = require "grain.plot.figure"
local next = require "grain.core.next"
local series = require "grain.plot.series"
local tables = require "grain.tensor.tables"

local plot = {}

local NAMES = check.list("a list of strings or numbers", function(name)
   return type(name) == "string" or type(name) == "number"
end)()
local LABELS = check.rule("a tensor, or " .. NAMES.what, function(value)
   return handles.is_tensor(value) or NAMES.test(value)
end)()

local RANGE = chart.OPTIONS.x_range

local LINE = check.merge(chart.OPTIONS, { names = NAMES })
local SCATTER = check.merge(LINE, { labels = LABELS })
local GRID = {
   title = check.string(),
   labels = LABELS,
   names = NAMES,
   columns = check.count(),
   range = RANGE,
}
local MATRIX = { title = check.string(), names = NAMES, normalize = check.boolean(false) }

--- Whether an argument that may be data or options is the options: it has names, but no series under them.
--- Two numbers under an unknown name are a misspelt range, unless `x` too has two.
---@param value any
---@param rules table<string, grain.Rule>
---@param x any the argument before it
---@return boolean
local function is_options(value, rules, x)
   if not check.is_plain(value) or value[1] ~= nil then
      return value == nil
   end
   local takes_pairs = (handles.is_tensor(x) and x:numel() or check.is_plain(x) and #x) == 2
   for _, name in ipairs(check.names(value)) do
      local item = value[name]
      if not rules[name] and type(item) == "table" and (takes_pairs or not RANGE.test(item)) then
         return false
      end
   end
   return true
end

--- Draws a line plot. `y` is a vector or a list of numbers. For several lines, it is a table of those, by
--- name or position, or a matrix with a line in each column. `x` defaults to 1, 2, ... Options: title,
--- x_label, y_label, names, log_x, log_y, x_range, y_range.
---@param x? any
---@param y any
---@param options? table
---@return grain.Figure
function plot.line(x, y, options)
   if options == nil and is_options(y, LINE, x) then
      x, y, options = nil, x, y
   end
   local given, list = check.options("line", options, LINE), {}
   local vectors, keys = series.vectors("line", y)
   local names = given.names or keys
   if names[1] and #names ~= #vectors then
      errors.raise("line: there are %d names for %d series", #names, #vectors)
   end
   x = x ~= nil and series.vector("line", "x", x) or nil
   for i, vector in ipairs(vectors) do
      list[i] = series.new("line", names[i] or vectors[2] and i, x, vector)
   end
   return (new_figure({ chart.of_points("line", "line", list, given) }))
end

--- A series for each distinct label, in order.
---@param x grain.Tensor
---@param y grain.Tensor
---@param given table
---@return grain.Series[]
local function by_label(x, y, given)
   local labels, all = series.labels("scatter", given.labels, x:numel()), series.new("scatter", nil, x, y)
   local list, of_label = {}, {}
   for i, label in ipairs(labels) do
      label = label == label and label or "NaN"
      local s = of_label[label]
      if not s then
         s = { label = label, name = series.name_of(label, given.names), count = 0, x = {}, y = {} }
         of_label[label], list[#list + 1] = s, s
         series.check_count("scatter", #list)
      end
      s.x[s.count], s.y[s.count], s.count = all.x[i - 1], all.y[i - 1], s.count + 1
   end
   table.sort(list, function(a, b)
      if type(a.label) ~= type(b.label) then
         return type(a.label) < type(b.label)
      end
      return a.label < b.label
   end)
   return list
end

--- Draws a scatter plot, from two vectors or one matrix of two columns. `labels` gives each point a class,
--- and so a colour; `names[c + 1]` names class c. Options: labels, names, title, x_label, y_label, log_x,
--- log_y, x_range, y_range.
---@param x any
---@param y? any
---@param options? table
---@return grain.Figure
function plot.scatter(x, y, options)
   local is_empty = check.is_plain(x) and next(x) == nil
   if options == nil and is_options(y, SCATTER, x) and not is_empty then
      local points = series.tensor("scatter", "x", x)
      if points.ndim ~= 2 or points:size(2) ~= 2 then
         errors.raise(
            "scatter: without 'y', 'x' must have two columns, not shape %s",
            tables.shape_text(points.shape)
         )
      end
      x, y, options = points:select(2, 1), points:select(2, 2), y
   end
   local given = check.options("scatter", options, SCATTER)
   x, y = series.vector("scatter", "x", x), series.vector("scatter", "y", y)
   local list = given.labels and by_label(x, y, given) or { series.new("scatter", nil, x, y) }
   return (new_figure({ chart.of_points("scatter", "scatter", list, given) }))
end

--- Draws a histogram of values of any shape, in bins of equal width. Options: bins, range, title, x_label,
--- y_label, log_y.
---@param values any
---@param options? table
---@return grain.Figure
function plot.histogram(values, options)
   local given = check.options("histogram", options, chart.HISTOGRAM_OPTIONS)
   return (new_figure({ chart.histogram("histogram", series.tensor("histogram", "values", values), given) }))
end

--- Images side by side, from a batch, a list or one image. Each is channels × height × width, or height ×
--- width. `range` gives the values of black and white: 0..255 for uint8, 0..1 if that holds them, else the
--- extremes.
--- Options: labels (one under each image), names (for labels that are classes), columns, range, title.
---@param images grain.Tensor|grain.Tensor[]
---@param options? table
---@return grain.Figure
function plot.image_grid(images, options)
   local given = check.options("image_grid", options, GRID)
   return (new_figure({ lazy_require("grain.plot.images")("image_grid", images, given) }))
end

--- A shaded table of counts, with a row for each true class and a column for each predicted one. It takes
--- what the metric `confusion_matrix` gives, or a square matrix. Options: names, normalize (shares of each
--- row), title.
---@param counts any
---@param options? table
---@return grain.Figure
function plot.confusion_matrix(counts, options)
   local who = "confusion_matrix"
   local given = check.options(who, options, MATRIX)
   if type(counts) == "table" and rawget(counts, "counts") then
      counts, given.names = counts.counts, given.names or counts.names
   end
   counts = handles.is_tensor(counts) and counts or series.tensor(who, "counts", counts)
   return (new_figure({ lazy_require("grain.plot.matrix")(who, counts, given) }))
end

return plot
