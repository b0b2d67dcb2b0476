-- What a notebook shows for a value: a plot, an image or a table where one fits, and always text.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local escapes = require "grain.text.escapes"
local handles = require "grain.ffi.handles"
local lazy_require = require "grain.core.lazy_require"
local printing = require "grain.core.printing"
local show = require "grain.cli.repl.show"
local utf8 = require "grain.text.utf8"

local display = {}

local WIDTH, MOST_ROWS, MOST_COLUMNS, LONGEST_CELL, SMALLEST_IMAGE = 100, 20, 30, 200, 8

--- Leaves text unstyled.
---@param _ string
---@param text string
---@return string
function display.plain(_, text)
   return text
end

---@param value any
---@return string
local function escaped(value)
   local text = value == nil and ""
      or type(value) == "number" and (value ~= value and "NaN" or ("%.8g"):format(value))
      or type(value) == "string" and #value <= LONGEST_CELL and value
      or show.brief(value)
   return escapes.xml(printing.printable(text))
end

--- The classes keep a notebook from typesetting what lies between dollar signs.
---@param names any[]
---@param count integer of rows
---@param cell fun(row: integer, column: integer): any
---@return string
local function html_table(names, count, cell)
   local lines = { '<table class="tex2jax_ignore mathjax_ignore">' }
   for row = 0, math.min(count, MOST_ROWS) do
      local tag, cells = row == 0 and "th" or "td", {}
      for column = 1, math.min(#names, MOST_COLUMNS) do
         local value = names[column]
         if row > 0 then
            value = cell(row, column)
         end
         cells[column] = ("<%s>%s</%s>"):format(tag, escaped(value), tag)
      end
      lines[#lines + 1] = (row == 0 and "<thead><tr>%s</tr></thead>" or "<tr>%s</tr>"):format(
         table.concat(cells)
      )
   end
   lines[#lines + 1] = "</table>"
   if count > MOST_ROWS or #names > MOST_COLUMNS then
      lines[#lines + 1] = ("<p>%d rows and %d columns in all</p>"):format(count, #names)
   end
   return table.concat(lines, "\n")
end

---@param frame any
---@return string
local function frame_table(frame)
   return html_table(frame.columns, frame.rows, getmetatable(frame).__cell(frame))
end

--- A table for a list of records, such as a history.
---@param list table
---@return string?
local function records_table(list)
   local present = {}
   for key, record in entries(list) do
      if type(key) ~= "number" or not check.is_plain(record) or record[1] ~= nil then
         return nil
      end
      for name in entries(record) do
         present[name] = true
      end
   end
   local has_epoch = present.epoch
   present.epoch = nil
   local names = check.names(present)
   if has_epoch then
      table.insert(names, 1, "epoch")
   end
   return names[1]
         and check.is_list(check.merge(list))
         and html_table(names, #list, function(row, column)
            return list[row][names[column]]
         end)
      or nil
end

--- Whether a tensor is an image. Floats might be anything, and so are one only on request.
---@param x grain.Tensor
---@param is_asked boolean
---@return boolean
local function is_image(x, is_asked)
   local has_planes = x.ndim == 3 and x:size(1) <= 4 and x:numel() > 0
   if is_asked then
      return (has_planes or x.ndim == 2 and x:numel() > 0)
         and (x.dtype == "uint8" or x.dtype:find("float") ~= nil)
   end
   return has_planes and x.dtype == "uint8" and math.min(x:size(2), x:size(3)) >= SMALLEST_IMAGE
end

---@param value any
---@return any
local function class_of(value)
   return type(value) == "table" and rawget(debug.getmetatable(value) or {}, "__name")
end

--- Whether `print` should show a value as `display` does, rather than as text.
---@param value any
---@return boolean
function display.replaces_text(value)
   return class_of(value) == "Figure" or class_of(value) == "Frame"
end

--- A value's representations, by MIME type.
---@param value any
---@param is_asked boolean whether by `display`, rather than as a cell's result
---@return table<string, string>
function display.bundle(value, is_asked)
   local class, bundle = class_of(value), {}
   if handles.is_tensor(value) and is_image(value, is_asked) then
      local ok, png = pcall(lazy_require("grain.data.images").encode_image, value, "png", { bits = 8 })
      if ok then
         return { ["image/png"] = escapes.base64(png), ["text/plain"] = show.brief(value) }
      end
   elseif class == "Figure" then
      bundle["image/svg+xml"] = value:svg()
   elseif class == "Frame" then
      bundle["text/html"] = frame_table(value)
   elseif class == "History" or check.is_plain(value) then
      bundle["text/html"] = records_table(value)
   end
   bundle["text/plain"] = utf8.repaired(show.value(value, display.plain, WIDTH))
   return bundle
end

--- A line of progress, with a real bar in place of one such as "[==  ]".
---@param line string
---@return table<string, string>
function display.progress(line)
   local html = escaped(line):gsub("%[(=*)( *)%]", function(done, left)
      return ('<progress value="%d" max="%d"></progress>'):format(#done, #done + #left)
   end)
   return { ["text/plain"] = printing.printable(line), ["text/html"] = html }
end

return display
