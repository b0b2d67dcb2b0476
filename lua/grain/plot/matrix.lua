-- The panel of a confusion matrix. A cell is shaded by its share of its row, so a rare class shows as
-- clearly as a common one.

local Svg = require "grain.plot.svg"
local errors = require "grain.core.errors"
local series = require "grain.plot.series"
local tables = require "grain.tensor.tables"
local text = require "grain.plot.text"

local floor = math.floor

local MOST_CLASSES, LONGEST_NAME = 1000, 20
local PALE, DEEP = { 247, 250, 254 }, { 18, 78, 158 }
local SHADES = { [0] = "·", "░", "▒", "▓", "█" }

---@class grain.MatrixPanel: grain.Panel
---@field counts number[][]
---@field totals number[] of the rows
---@field names string[]
---@field normalize boolean
local Matrix = {}
Matrix.__index = Matrix

---@param share number
---@return number, number, number
local function shade(share)
   local depth = share ^ 0.6 -- so that a few mistakes can be seen
   local function mix(k)
      return floor(PALE[k] + depth * (DEEP[k] - PALE[k]))
   end
   return mix(1), mix(2), mix(3)
end

---@param i integer
---@param j integer
---@return number
function Matrix:share(i, j)
   return self.totals[i] > 0 and self.counts[i][j] / self.totals[i] or 0
end

---@param i integer
---@param j integer
---@return string
function Matrix:label(i, j)
   local count = self.counts[i][j]
   if self.normalize then
      return count == 0 and "0" or ("%.2f"):format(self:share(i, j))
   end
   return (count % 1 == 0 and count < 1e9 and "%d" or "%.3g"):format(count)
end

---@return integer
function Matrix:widest_label()
   local widest = 1
   for i in ipairs(self.names) do
      for j in ipairs(self.names) do
         widest = math.max(widest, #self:label(i, j))
      end
   end
   return widest
end

--- The largest share in a square of cells, for where there is no room for each.
---@param top integer
---@param left integer
---@param side integer
---@return number
function Matrix:block_max(top, left, side)
   local share = 0
   for i = top, math.min(top + side - 1, #self.names) do
      for j = left, math.min(left + side - 1, #self.names) do
         share = math.max(share, self:share(i, j))
      end
   end
   return share
end

---@param share number
---@param label string
---@return string
local function on_shade(share, label)
   return (text.styled(text.colour(48, shade(share)) .. (share > 0.4 and ";97" or ";30"), label))
end

---@param width integer
---@param _ integer
---@param colour boolean
---@return string[]
function Matrix:text(width, _, colour)
   local size, margin = #self.names, math.min(math.max(text.widest(self.names), 4), floor(width / 4))
   local room, cell = width - margin - 1, self:widest_label() + 1
   local numbered, side = size * cell <= room, 1
   if numbered then
      cell = math.min(math.max(cell + 1, text.widest(self.names) + 1), floor(room / size))
   else
      cell, side = 2, math.ceil(size / floor(room / 2))
   end
   local lines, heads = { (" "):rep(margin + 2) .. "predicted" }, {}
   for j = 1, numbered and size or 0 do
      heads[j] = text.fit(self.names[j], cell - 1, 1) .. " "
   end
   lines[2] = text.fit("true", margin, 1) .. " " .. table.concat(heads)
   for i = 1, size, side do
      local cells = { text.fit(self.names[i], margin, 1), " " }
      for j = 1, size, side do
         local share = self:block_max(i, j, side)
         local label = numbered and text.fit(self:label(i, j), cell - 1, 1) .. " "
            or (colour and " " or SHADES[math.ceil(4 * share)]):rep(2)
         cells[#cells + 1] = colour and on_shade(share, label) or label
      end
      lines[#lines + 1] = table.concat(cells)
   end
   return lines
end

---@param svg grain.Svg
---@param cell number its side
function Matrix:draw_cells(svg, cell)
   local size, side = #self.names, math.ceil(3 / cell)
   local font_size = math.min(13, cell / 2, (cell - 4) / self:widest_label() / 0.58)
   svg:add("rect", {
      width = size * cell,
      height = size * cell,
      fill = ("#%02x%02x%02x"):format(shade(0)),
      stroke = "#d0d7de",
   })
   for i = 1, size, side do
      for j = 1, size, side do
         local share, x, y = self:block_max(i, j, side), (j - 1) * cell, (i - 1) * cell
         if share > 0 then
            local width, height = cell * math.min(side, size - j + 1), cell * math.min(side, size - i + 1)
            svg:add(
               "rect",
               { x = x, y = y, width = width, height = height, fill = ("#%02x%02x%02x"):format(shade(share)) }
            )
         end
         if font_size >= 7 then
            local ink = share > 0.4 and "white" or share > 0 and Svg.INK or "#a8b0b9"
            svg:text(x + cell / 2, y + cell / 2, self:label(i, j), { font_size = font_size, fill = ink })
         end
      end
   end
end

---@param svg grain.Svg
---@param width number
---@return number, number
function Matrix:svg(svg, width)
   local size, name = #self.names, Svg.CHARACTER * text.widest(self.names)
   local left, top = 42 + name, 12
   local cell = math.min(72, math.max(width - left - 20, 100) / size)
   local cells, bottom, slanted = Svg.new(), top + size * cell, name + 4 > cell * math.ceil(20 / cell)
   self:draw_cells(cells, cell)
   svg:group({ transform = ("translate(%d %d)"):format(left, top), shape_rendering = "crispEdges" }, cells)
   local faint = { text_anchor = "end", fill = Svg.FAINT_INK }
   for i = 1, size, math.ceil(20 / cell) do
      local middle = (i - 0.5) * cell
      svg:text(left - 7, top + middle, self.names[i], faint)
      if slanted then
         svg:turned_text(left + middle + 2, bottom + 10, 45, self.names[i], faint)
      else
         svg:text(left + middle, bottom + 14, self.names[i], { fill = Svg.FAINT_INK })
      end
   end
   local height = bottom + (slanted and 0.7 * name + 40 or 50)
   svg:turned_text(16, (top + bottom) / 2, 90, "true")
   svg:text(left + size * cell / 2, height - 15, "predicted")
   return math.ceil(left + size * cell + 20), math.ceil(height)
end

---@param who string
---@param counts grain.Tensor
---@param given { names?: table, title?: string, normalize: boolean }
---@return grain.Panel
return function(who, counts, given)
   local size = counts.ndim == 2 and counts:size(1) or 0
   if size == 0 or counts:size(2) ~= size then
      errors.raise(
         "%s: the counts must be a square matrix, not of shape %s",
         who,
         tables.shape_text(counts.shape)
      )
   elseif size > MOST_CLASSES then
      errors.raise("%s: %d classes are more than the limit of %d", who, size, MOST_CLASSES)
   end
   counts = series.tensor(who, "counts", counts)
   if not (counts:sum():isfinite():item() and counts:ge(0):all():item()) then
      errors.raise("%s: the counts must be finite and at least 0", who)
   elseif given.names and #given.names ~= size then
      errors.raise("%s: there are %d names for %d classes", who, #given.names, size)
   end
   local self = { counts = counts:totable(), totals = counts:sum(2):totable(), names = {} }
   self.title, self.normalize = given.title, given.normalize
   for i = 1, size do
      self.names[i] = text.cut(text.clean(given.names and given.names[i] or i - 1), LONGEST_NAME)
   end
   return setmetatable(self, Matrix)
end
