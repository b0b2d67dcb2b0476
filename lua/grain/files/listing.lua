-- What `grain.inspect` returns, and how it prints.

local printing = require "grain.core.printing"
local tables = require "grain.tensor.tables"

local printable, width_of = printing.printable, printing.width

---@class grain.ListedItem
---@field name string
---@field shape? integer[]
---@field dtype? string a dtype, or else what the item is, such as "string"
---@field problem? string why it cannot be read

---@class grain.Listing: { [integer]: grain.ListedItem }
---@field path string
---@field format string
local Listing = { __name = "listing" }

local WIDEST_COLUMN = 60

---@return string
function Listing:__tostring()
   local rows, widths = {}, { 0, 0, 0 }
   for i, item in ipairs(self) do
      rows[i] = {
         printable(item.name),
         item.shape and tables.shape_text(item.shape) or "",
         printable(item.dtype or ""),
         item.problem and ("(%s)"):format(printable(item.problem)),
      }
      for column, width in ipairs(widths) do
         widths[column] = math.min(math.max(width, width_of(rows[i][column])), WIDEST_COLUMN)
      end
   end
   local lines =
      { ("%s: %s, %d item%s"):format(printable(self.path), self.format, #self, #self == 1 and "" or "s") }
   for i, row in ipairs(rows) do
      for column = 1, #row - 1 do
         row[column] = row[column] .. (" "):rep(widths[column] - width_of(row[column]))
      end
      lines[i + 1] = "  " .. table.concat(row, "  ")
   end
   return table.concat(lines, "\n")
end

---@param path string
---@param format string
---@param items grain.ListedItem[]
---@return grain.Listing
return function(path, format, items)
   local list = { path = path, format = format }
   for i, item in ipairs(items) do
      list[i] = item
   end
   return setmetatable(list, Listing)
end
