-- A figure: panels that draw themselves as text or as SVG, and their arrangement.

local Svg = require "grain.plot.svg"
local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local lazy_require = require "grain.core.lazy_require"
local paths = require "grain.core.paths"
local terminal = require "grain.core.terminal"
local text = require "grain.plot.text"

--- Heights are only hints: a panel takes the space that its content needs.
---@class grain.Panel
---@field title? string
---@field text fun(self, width: integer, height: integer, colour: boolean): string[]
---@field svg fun(self, svg: grain.Svg, width: number, height: number): number, number the size that it took

local WIDEST_TEXT, TITLE_PIXELS = 100, 30
--- About the width of a bold character, for each pixel of its size.
local TITLE_CHARACTER = 0.62

local TEXT = { width = check.range(30, 1000)(), height = check.range(4, 500)(), color = check.boolean() }
local SVG = { width = check.range(240, 4000)(), height = check.range(160, 4000)() }
local scale = check.rule("a number from 0.25 to 8", function(value)
   return check.number().test(value) and value >= 0.25 and value <= 8
end)
local PNG = check.merge(SVG, { scale = scale(2) })

---@type table<grain.Figure, { panels: grain.Panel[], title?: string }>
local states = setmetatable({}, { __mode = "k" })

local FIGURE = check.instance("a Figure", states)

---@class grain.Figure
local Figure = {}
local meta = { __name = "Figure", __index = Figure }

--- The figure as lines for a terminal, which is also what `print` shows.
--- Options: width and height (of each panel's plot) in characters, and color, which follows standard output.
---@param options? { width?: integer, height?: integer, color?: boolean }
---@return string
function Figure:text(options)
   local state, given =
      states[check.argument("text", "self", self, FIGURE)], check.options("text", options, TEXT)
   local width = given.width or math.max(30, math.min(terminal.width(), WIDEST_TEXT))
   local colour = given.color == nil and terminal.colour(io.stdout) or given.color == true
   local lines = {}
   local function add_title(title)
      lines[#lines + 1] = title and text.styled(colour and "1", text.cut(text.clean(title), width))
   end
   add_title(state.title)
   for i, panel in ipairs(state.panels) do
      lines[#lines + 1] = i > 1 and "" or nil
      add_title(panel.title)
      for _, line in ipairs(panel:text(width, given.height or (state.panels[2] and 10 or 15), colour)) do
         lines[#lines + 1] = line:match("^(.*[^ ])") or ""
      end
   end
   return table.concat(lines, "\n")
end

---@param svg grain.Svg
---@param title string?
---@param width number
---@param font_size number
local function draw_title(svg, title, width, font_size)
   title = title and text.cut(text.clean(title), width / font_size / TITLE_CHARACTER)
   svg:text(width / 2, TITLE_PIXELS * 0.65, title, { font_size = font_size, font_weight = "bold" })
end

--- The figure as an SVG document, with two panels to a row. Options: width and height of each panel, in
--- pixels.
---@param options? { width?: integer, height?: integer }
---@return string
function Figure:svg(options)
   local state, given =
      states[check.argument("svg", "self", self, FIGURE)], check.options("svg", options, SVG)
   local several = state.panels[2] ~= nil
   local width, height = given.width or (several and 480 or 640), given.height or (several and 320 or 400)
   local page, right, bottom, x, y = Svg.new(), 0, state.title and TITLE_PIXELS or 0, 0, 0
   for i, panel in ipairs(state.panels) do
      if i % 2 == 1 then
         x, y = 0, bottom
      end
      local body, titled, top = Svg.new(), Svg.new(), panel.title and TITLE_PIXELS or 0
      local taken_width, taken_height = panel:svg(body, width, height - top)
      local title_width = TITLE_CHARACTER * 14 * (text.width(panel.title or "") + 2)
      local margin = math.ceil(math.max(math.min(title_width, width) - taken_width, 0) / 2)
      taken_width = taken_width + 2 * margin
      draw_title(titled, panel.title, taken_width, 14)
      titled:group({ transform = ("translate(%d %d)"):format(margin, top) }, body)
      page:group({ transform = ("translate(%d %d)"):format(x, y) }, titled)
      x = x + taken_width
      right, bottom = math.max(right, x), math.max(bottom, y + top + taken_height)
   end
   draw_title(page, state.title, right, 16)
   return (page:document(right, bottom))
end

--- The figure as the bytes of a PNG file. Options: those of `svg`, and scale, by which it is enlarged.
---@param options? { width?: integer, height?: integer, scale?: number }
---@return string
function Figure:png(options)
   local given = check.options("png", options, PNG)
   local document =
      Figure.svg(check.argument("png", "self", self, FIGURE), { width = given.width, height = given.height })
   return (lazy_require("grain.plot.png")("png", document, given.scale))
end

--- Writes the figure to a .png, .svg or .txt file, with the options of `png`, `svg` or `text`. Returns the
--- figure.
---@param path string
---@param options? table
---@return grain.Figure
function Figure:save(path, options)
   check.argument("save", "self", self, FIGURE)
   local extension = paths.extension(check.argument("save", "path", path, check.path()))
   if extension ~= "png" and extension ~= "svg" and extension ~= "txt" then
      errors.raise("save: a figure's path must end in .png, .svg or .txt, but is %s", path)
   end
   local content = extension == "png" and self:png(check.options("save", options, PNG))
      or extension == "svg" and self:svg(check.options("save", options, SVG))
      or self:text(check.merge({ width = 80, color = false }, check.options("save", options, TEXT)))
         .. "\n"
   bytes.write("save", path, content)
   return self
end

function meta.__tostring(self)
   return (self:text())
end

---@param panels grain.Panel[]
---@param title? string above them all
---@return grain.Figure
return function(panels, title)
   local self = setmetatable({}, meta)
   states[self] = { panels = panels, title = title }
   return self
end
