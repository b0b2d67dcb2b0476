-- CSV and TSV, for `load` and `inspect`: a table from each column's name to its numbers or its strings.

local csv = require "grain.data.csv"
local errors = require "grain.core.errors"

local format = {
   name = "CSV",
   extensions = { ".csv", ".tsv", ".csv.gz", ".tsv.gz" },
   layout = "grain",
   read_options = csv.OPTIONS,
}

--- CSV has no signature, so this accepts gzip, UTF-16 or UTF-32, and lines of text that have a separator or
--- start with a number.
---@param head string
---@return boolean
function format.recognises(head)
   if head:find("^\31\139") or head:find("^\255\254") or head:find("^%z?%z?\254\255") then
      return true
   elseif head:find("^%z?[ -~]%z[ -~]%z") then
      head = head:gsub("%z", "")
   end
   local is_text = not head:find("[%z\1-\8\14-\26]") and not head:find("^%s*[{<]")
   return is_text and (head:find("[,;|\t]") or head:find("^sep=") or head:find("[\r\n]%s*[%d.+-]")) ~= nil
end

---@param path string
---@param options? table those of `read_csv`
---@return table<string, grain.Tensor|table>
function format.read(path, options)
   local frame, columns = csv.read("load", path, options), {}
   for _, name in ipairs(frame.columns) do
      columns[name] = frame:column(name)
   end
   return columns
end

--- A column's length and type need the whole file. `inspect` takes no options, so an ambiguous first row is
--- listed as the header, together with the error that `load` would raise about it.
---@param path string
---@return grain.ListedItem[]
function format.list(path)
   local ok, frame = pcall(csv.read, "inspect", path)
   local doubt, items = not ok and tostring(frame):match("line %d+ could be the columns' names.*") or nil, {}
   frame = doubt and csv.read("inspect", path, { header = true }) or errors.propagate(ok, frame)
   for j, name in ipairs(frame.columns) do
      items[j] = {
         name = name,
         shape = { frame.rows },
         dtype = frame.types[name] == "text" and "string" or "float64",
         problem = j == 1 and doubt or nil,
      }
   end
   return items
end

return format
