-- What `grain.inspect` returns, and how it prints.

local plain_data = require "grain.files.plain_data"
local printing = require "grain.core.printing"
local tables = require "grain.tensor.tables"

local listing = {}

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

local WIDEST_COLUMN, LONGEST_NAME = 60, 200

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
function listing.new(path, format, items)
   local list = { path = path, format = format }
   for i, item in ipairs(items) do
      list[i] = item
   end
   return setmetatable(list, Listing)
end

--- Calls `visit` for each value inside `root`, under its shortest name. Each table is visited once.
---@param root any
---@param visit fun(value: any, name: string)
function listing.search(root, visit)
   local queue, names, seen = { root }, { "" }, {}
   for i, name in ipairs(names) do
      local value = queue[i]
      if not plain_data.is_table(value) then
         visit(value, name)
      elseif not seen[value] then
         seen[value] = true
         visit(value, name)
         for _, key in ipairs(plain_data.keys(value)) do
            local inner = plain_data.join(name, type(key) == "table" and "(table)" or key)
            if key ~= "_class" then
               names[#names + 1] = #inner > LONGEST_NAME and "..." .. inner:sub(-LONGEST_NAME) or inner
               queue[#names] = value[key]
            end
         end
      end
   end
end

return listing
