-- A chart as SVG.

local Svg = require "grain.plot.svg"
local new_axis = require "grain.plot.axis"
local series = require "grain.plot.series"
local text = require "grain.plot.text"

local COLOURS = {
   "#2f74c0",
   "#f08a24",
   "#2f9e62",
   "#d6454b",
   "#8e63c4",
   "#96613f",
   "#e070b4",
   "#7b8490",
   "#b0a820",
   "#20b2c4",
}
local GRID, LINE_HEIGHT = "#e6e8eb", 18
--- Points are drawn this far inside the frame, so that none lies on its edge.
local INSET = 6
--- A line of so few points shows each of them.
local FEW_POINTS = 30

---@class grain.SvgCanvas: grain.Canvas
---@field left number of the point (0, 0)
---@field bottom number

---@param index integer
---@return string
local function colour_of(index)
   return COLOURS[(index - 1) % #COLOURS + 1]
end

---@param svg grain.Svg
---@param canvas grain.SvgCanvas
---@param points number[] x1, y1, x2, y2, ...
---@param radius number
---@param style table
local function circles(svg, canvas, points, radius, style)
   local group = Svg.new()
   for k = 1, #points, 2 do
      group:add("circle", { cx = canvas.left + points[k], cy = canvas.bottom - points[k + 1], r = radius })
   end
   svg:group(style, group)
end

local draw = {}

function draw.line(svg, canvas, colour, s)
   local path = {}
   for _, stroke in ipairs(series.strokes(s, canvas)) do
      for k = 1, #stroke, 2 do
         path[#path + 1] = ("%s%.1f %.1f"):format(
            k == 1 and "M" or "L",
            canvas.left + stroke[k],
            canvas.bottom - stroke[k + 1]
         )
      end
      if #stroke == 2 or s.count <= FEW_POINTS then
         circles(svg, canvas, stroke, s.count <= FEW_POINTS and 2.6 or 1.2, { fill = colour })
      end
   end
   local thickness = s.count > canvas.width and 1 or 1.8
   svg:add("path", {
      d = table.concat(path),
      fill = "none",
      stroke = colour,
      stroke_width = thickness,
      stroke_linejoin = "round",
   })
end

function draw.scatter(svg, canvas, colour, s)
   local crowded = s.count > 2000
   local dots = series.dots(s, canvas, crowded and 2 or 0.5)
   circles(svg, canvas, dots, crowded and 1.5 or 3, { fill = colour, fill_opacity = 0.7 })
end

function draw.histogram(svg, canvas, colour, s)
   local bars = Svg.new()
   for k = 0, s.count - 1 do
      local left, right = canvas.x:share(s.x[k]) * canvas.width, canvas.x:share(s.x[k + 1]) * canvas.width
      local gap = right - left > 4 and 1 or 0
      if s.y[k] > 0 then
         local height = math.max(canvas.y:share(s.y[k]) * canvas.height, 1.5)
         local width = math.max(right - left - gap, 0.5)
         bars:add(
            "rect",
            { x = canvas.left + left + gap / 2, y = canvas.bottom - height, width = width, height = height }
         )
      end
   end
   svg:group({ fill = colour }, bars)
end

--- Draws the names in centred rows from `top`, and returns the height that they took.
---@param svg grain.Svg
---@param chart grain.Chart
---@param width number
---@param top number
---@return number
local function draw_legend(svg, chart, width, top)
   local rows, room = {}, width - 40
   for index, s in ipairs(chart.series) do
      if s.name then
         local name = text.cut(s.name, room / Svg.CHARACTER - 5)
         local entry = { index = index, name = name, width = 32 + Svg.CHARACTER * text.width(name) }
         if not rows[1] or rows[#rows].width + entry.width > room then
            rows[#rows + 1] = { width = 0 }
         end
         table.insert(rows[#rows], entry)
         rows[#rows].width = rows[#rows].width + entry.width
      end
   end
   for i, row in ipairs(rows) do
      local x, y = (width - row.width) / 2 + 12, top + (i - 0.5) * LINE_HEIGHT
      for _, entry in ipairs(row) do
         local w, h = unpack(chart.kind == "line" and { 14, 3 } or { 8, 8 })
         svg:add("rect", {
            x = x + 14 - w,
            y = y - h / 2,
            width = w,
            height = h,
            rx = h / 2,
            fill = colour_of(entry.index),
         })
         svg:text(x + 19, y, entry.name, { text_anchor = "start" })
         x = x + entry.width
      end
   end
   return #rows * LINE_HEIGHT
end

---@param svg grain.Svg
---@param canvas grain.SvgCanvas
local function draw_axes(svg, canvas)
   local inset = canvas.chart.kind == "histogram" and 0 or INSET
   local left, right = canvas.left - INSET, canvas.left + canvas.width + INSET
   local top, bottom = canvas.bottom - canvas.height - INSET, canvas.bottom + inset
   for i, tick in ipairs(canvas.y.ticks) do
      local y = canvas.bottom - canvas.y:share(tick) * canvas.height
      svg:add("line", { x1 = left, x2 = right, y1 = y, y2 = y, stroke = GRID })
      svg:text(left - 7, y, canvas.y.labels[i], { text_anchor = "end", fill = Svg.FAINT_INK })
   end
   for i, tick in ipairs(canvas.x.ticks) do
      local x = canvas.left + canvas.x:share(tick) * canvas.width
      svg:add("line", { x1 = x, x2 = x, y1 = top, y2 = bottom + 4, stroke = GRID })
      svg:text(x, bottom + 14, canvas.x.labels[i], { fill = Svg.FAINT_INK })
   end
   local corner = ("M%.1f %.1fV%.1fH%.1f"):format(left, top, bottom, right)
   svg:add("path", { d = corner, fill = "none", stroke = "#9aa1a9" })
end

--- The axis with as many ticks as their labels leave room for.
---@param chart grain.Chart
---@param width number
---@return grain.Axis
local function x_axis(chart, width)
   local widen = chart.kind == "scatter"
   local label = text.widest(new_axis(chart.x, width / 55, widen).labels) * Svg.CHARACTER
   return (new_axis(chart.x, width / math.max(55, label + 20), widen))
end

---@param chart grain.Chart
---@param svg grain.Svg
---@param width number
---@param height number
---@return number, number
return function(chart, svg, width, height)
   local top = 20 + draw_legend(svg, chart, width, 6)
   local below = 40 + (chart.x_label and LINE_HEIGHT or 0) + (chart.note and LINE_HEIGHT or 0)
   height = math.max(height, top + below + 80)
   local canvas = { chart = chart, bottom = height - below, height = height - below - top }
   canvas.y = new_axis(chart.y, canvas.height / 36, true)
   canvas.left = (chart.y_label and 44 or 24) + Svg.CHARACTER * text.widest(canvas.y.labels)
   canvas.width = math.max(width - canvas.left - 28, 20)
   canvas.x = x_axis(chart, canvas.width)
   draw_axes(svg, canvas)
   for index, s in ipairs(chart.series) do
      draw[chart.kind](svg, canvas, colour_of(index), s)
   end
   local centre = canvas.left + canvas.width / 2
   svg:turned_text(16, top + canvas.height / 2, 90, chart.y_label)
   svg:text(centre, canvas.bottom + 40, chart.x_label)
   svg:text(centre, height - 14, chart.note, { fill = Svg.FAINT_INK, font_style = "italic" })
   return width, height
end
