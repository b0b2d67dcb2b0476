-- A chart in a terminal. A Braille character is 2 × 4 dots, and a block is a bar in eighths.

local new_axis = require "grain.plot.axis"
local series = require "grain.plot.series"
local text = require "grain.plot.text"

local floor = math.floor

local COLOURS = { 33, 208, 35, 160, 135, 130, 205, 245, 142, 44 } -- of xterm's 256
--- Without colour, these tell the series apart.
local MARKERS = { "+", "o", "x", "*", "#", "=", "%", "@", "~", "&" }
local EIGHTHS = { "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" }
--- The bit of each dot, by its column and by its row from the bottom.
local DOTS = { [0] = { [0] = 0x40, 0x04, 0x02, 0x01 }, { [0] = 0x80, 0x20, 0x10, 0x08 } }

---@class grain.TextCanvas: grain.Canvas
---@field columns integer
---@field rows integer
---@field colour boolean
---@field cells table<integer, { glyph?: string, dots?: integer, series: integer }> by row * columns + column

---@param value number
---@return integer
local function round(value)
   return floor(value + 0.5)
end

---@param canvas grain.TextCanvas
---@param index integer of a series
---@return string? marker or nil for dots
local function marker_of(canvas, index)
   local plain = canvas.colour or not canvas.chart.series[2] or (index == 1 and canvas.chart.kind == "line")
   return not plain and MARKERS[(index - 1) % #MARKERS + 1] or nil
end

---@param canvas grain.TextCanvas
---@param index integer
---@param glyph string
---@return string
local function painted(canvas, index, glyph)
   return (text.styled(canvas.colour and "38;5;" .. COLOURS[(index - 1) % #COLOURS + 1], glyph))
end

--- The scale starts a dot above the bottom, so that a value at a tick lies level with the tick's label.
---@param canvas grain.TextCanvas
---@param index integer
---@param x number
---@param y number
local function put_dot(canvas, index, x, y)
   x, y = round(x), round(y) + 1
   local key = floor(y / 4) * canvas.columns + floor(x / 2)
   local dots = canvas.cells[key] and canvas.cells[key].dots or 0
   canvas.cells[key] =
      { glyph = marker_of(canvas, index), dots = bit.bor(dots, DOTS[x % 2][y % 4]), series = index }
end

local draw = {}

function draw.line(canvas, index, s)
   for _, stroke in ipairs(series.strokes(s, canvas)) do
      put_dot(canvas, index, stroke[1], stroke[2])
      for k = 3, #stroke, 2 do
         local x, y = stroke[k - 2], stroke[k - 1]
         local dx, dy = stroke[k] - x, stroke[k + 1] - y
         local steps = math.ceil(math.max(math.abs(dx), math.abs(dy)))
         for step = 1, steps do
            put_dot(canvas, index, x + dx * step / steps, y + dy * step / steps)
         end
      end
   end
end

function draw.scatter(canvas, index, s)
   local dots = series.dots(s, canvas, 1)
   for k = 1, #dots, 2 do
      put_dot(canvas, index, dots[k], dots[k + 1])
   end
end

--- A column shows the tallest of its bins. A row's label is the value at its top; any count is seen.
function draw.histogram(canvas, index, s)
   for column = 0, canvas.columns - 1 do
      local first, count = floor(column * s.count / canvas.columns), 0
      for k = first, math.max(first, floor((column + 1) * s.count / canvas.columns) - 1) do
         count = math.max(count, s.y[k])
      end
      local eighths = count > 0 and math.max(round(canvas.y:share(count) * 8 * (canvas.rows - 1)), 1) or 0
      for row = 1, math.ceil(eighths / 8) do
         local glyph = EIGHTHS[math.min(eighths - 8 * (row - 1), 8)]
         canvas.cells[row * canvas.columns + column] = { glyph = glyph, series = index }
      end
   end
end

--- Chooses the axes, and sizes that space the ticks and the bars evenly.
---@param chart grain.Chart
---@param width integer
---@param height integer
---@param colour boolean
---@return grain.TextCanvas, integer margin
local function new_canvas(chart, width, height, colour)
   local y = new_axis(chart.y, height / 2.5, true)
   local margin, intervals = math.min(text.widest(y.labels), floor(width / 2)), math.max(#y.ticks - 1, 1)
   local rows = 1 + (y.log and height - 1 or intervals * math.max(round((height - 1) / intervals), 1))
   local columns, bins = width - margin - 2, chart.kind == "histogram" and chart.series[1].count or 1
   columns = columns % bins < columns / 3 and columns - columns % bins or columns
   local x = new_axis(chart.x, columns / 7, chart.kind == "scatter")
   local canvas = { chart = chart, x = x, y = y, columns = columns, rows = rows, colour = colour, cells = {} }
   canvas.width, canvas.height = 2 * columns - 1, 4 * (rows - 1)
   return canvas, margin
end

---@param canvas grain.TextCanvas
---@param row integer from 0 at the bottom
---@return string
local function row_of(canvas, row)
   local glyphs = {}
   for column = 0, canvas.columns - 1 do
      local cell = canvas.cells[row * canvas.columns + column]
      local glyph = cell
         and (cell.glyph or string.char(0xe2, 0xa0 + floor(cell.dots / 64), 0x80 + cell.dots % 64))
      glyphs[column + 1] = glyph and painted(canvas, cell.series, glyph) or " "
   end
   return table.concat(glyphs)
end

--- The rule under the plot, and its labels, leaving out those that would touch.
---@param canvas grain.TextCanvas
---@param indent integer
---@param width integer
---@return string, string
local function bottom_axis(canvas, indent, width)
   local rule, labels = {}, ""
   for column = 1, canvas.columns do
      rule[column] = "─"
   end
   for i, tick in ipairs(canvas.x.ticks) do
      local column, label = floor(round(canvas.x:share(tick) * canvas.width) / 2), canvas.x.labels[i]
      local start = math.min(indent + column - floor((#label - 1) / 2), width - #label)
      if start > #labels and rule[column + 1] then
         rule[column + 1], labels = "┬", labels .. (" "):rep(start - #labels) .. label
      end
   end
   return table.concat(rule), labels
end

---@param canvas grain.TextCanvas
---@param lines string[] which it adds to
---@param indent string
local function add_legend(canvas, lines, indent)
   local used = math.huge
   for index, s in ipairs(canvas.chart.series) do
      if s.name then
         local name = text.cut(s.name, canvas.columns - 3)
         local key = marker_of(canvas, index) or (canvas.chart.kind == "line" and "⠒" or "⠶")
         if used + text.width(name) + 3 > canvas.columns then
            lines[#lines + 1], used = indent, 0
         end
         lines[#lines] = ("%s%s %s   "):format(lines[#lines], painted(canvas, index, key:rep(2)), name)
         used = used + text.width(name) + 6
      end
   end
end

---@param chart grain.Chart
---@param width integer
---@param height integer
---@param colour boolean
---@return string[]
return function(chart, width, height, colour)
   local canvas, margin = new_canvas(chart, width, height, colour)
   for index, s in ipairs(chart.series) do
      draw[chart.kind](canvas, index, s)
   end
   local lines, labels, indent =
      { chart.y_label and text.cut(chart.y_label, width) }, {}, (" "):rep(margin + 2)
   for i, tick in ipairs(canvas.y.ticks) do
      labels[round(canvas.y:share(tick) * (canvas.rows - 1))] = canvas.y.labels[i]
   end
   local function frame_line(row, mark, rest)
      lines[#lines + 1] = ("%s %s%s"):format(text.fit(labels[row] or "", margin, 1), mark, rest)
   end
   local rule, x_labels = bottom_axis(canvas, #indent, width)
   local lowest = chart.kind == "histogram" and 1 or 0 -- bars stand on the rule
   for row = canvas.rows - 1, lowest, -1 do
      frame_line(row, labels[row] and "┤" or "│", row_of(canvas, row))
   end
   frame_line(lowest - 1, "└", rule)
   lines[#lines + 1] = x_labels
   lines[#lines + 1] = chart.x_label and indent .. text.fit(chart.x_label, canvas.columns, 0.5)
   add_legend(canvas, lines, indent)
   lines[#lines + 1] = chart.note and indent .. text.cut("(" .. chart.note .. ")", width - #indent)
   return lines
end
