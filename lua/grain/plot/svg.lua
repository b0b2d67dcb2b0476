-- Writing SVG. Every string passes through `escape`, so no label can become markup.

local check = require "grain.core.check"
local escapes = require "grain.text.escapes"

---@class grain.Svg
---@field [integer] string
local Svg = {
   INK = "#24292f",
   FAINT_INK = "#656d76",
   --- About the width of a character of the usual size.
   CHARACTER = 7,
}
Svg.__index = Svg

---@param value string|number
---@return string
local function escape(value)
   if type(value) == "number" then
      return (("%.2f"):format(value):gsub("%.?0+$", ""))
   end
   return escapes.xml(value)
end

---@param name string
---@param attributes table<string, string|number> with "_" for "-" in the names
---@return string
local function start_of(name, attributes)
   local parts = { "<" .. name }
   for _, key in ipairs(check.names(attributes)) do
      parts[#parts + 1] = ('%s="%s"'):format(key:gsub("_", "-"), escape(attributes[key]))
   end
   return table.concat(parts, " ")
end

---@return grain.Svg
function Svg.new()
   return setmetatable({}, Svg)
end

---@param name string
---@param attributes table<string, string|number>
function Svg:add(name, attributes)
   self[#self + 1] = start_of(name, attributes) .. "/>"
end

--- Text that is centred on a point, unless the attributes have another `text_anchor`.
---@param x number
---@param y number
---@param content string?
---@param attributes? table<string, string|number>
function Svg:text(x, y, content, attributes)
   if content then
      local start = start_of("text", check.merge({ x = x, y = y, dy = "0.35em" }, attributes))
      self[#self + 1] = ("%s>%s</text>"):format(start, escape(content))
   end
end

--- Text that is turned anticlockwise about its point.
---@param x number
---@param y number
---@param degrees number
---@param content string?
---@param attributes? table<string, string|number>
function Svg:turned_text(x, y, degrees, content, attributes)
   local transform = ("translate(%s %s) rotate(%d)"):format(escape(x), escape(y), -degrees)
   self:text(0, 0, content, check.merge({ transform = transform }, attributes))
end

--- Adds the elements of another drawing as a group.
---@param attributes table<string, string|number>
---@param inner grain.Svg
function Svg:group(attributes, inner)
   self[#self + 1] = ("%s>\n%s\n</g>"):format(start_of("g", attributes), table.concat(inner, "\n"))
end

---@param width number
---@param height number
---@return string
function Svg:document(width, height)
   local start = start_of("svg", {
      xmlns = "http://www.w3.org/2000/svg",
      ["xmlns:xlink"] = "http://www.w3.org/1999/xlink",
      width = width,
      height = height,
      viewBox = ("0 0 %s %s"):format(escape(width), escape(height)),
      font_family = "Helvetica, Arial, sans-serif",
      font_size = 12,
      text_anchor = "middle",
      fill = Svg.INK,
   })
   local paper = '<rect width="100%" height="100%" fill="white"/>'
   return ("%s>\n%s\n%s\n</svg>\n"):format(start, paper, table.concat(self, "\n"))
end

return Svg
