-- CSV, TSV and their relatives.

local check = require "grain.core.check"
local new_frame = require "grain.data.frame"
local reader = require "grain.ffi.csv"
local readers = require "grain.data.readers"

local csv = {}

local words = check.list("a list of strings", check.path().test)

csv.OPTIONS = {
   separator = check.rule("one ASCII character that is no part of a number or a quote", function(value)
      return type(value) == "string" and value:find("^[\t -~]$") and not value:find('[%w".+-]')
   end)(),
   decimal = check.one_of({ ".", "," }),
   encoding = readers.ENCODING,
   header = check.boolean(),
   row_names = check.boolean(),
   names = words({}),
   skip = check.whole(),
   footer = check.whole(),
   drop = check.list("a list of line numbers", check.count().test)({}),
   blank_rows = check.one_of({ "skip", "missing" }),
   text = words({}),
   numbers = words({}),
   missing = check.list("a list of strings", function(word)
      return word == "" or check.path().test(word)
   end)({}),
   usual_missing = check.boolean(true),
   quotes = check.boolean(),
   max_bytes = check.count(2 ^ 32),
}

---@param who string
---@param path string
---@param options? table
---@return grain.Frame
function csv.read(who, path, options)
   check.argument(who, "path", path, check.path())
   local given = check.options(who, options, csv.OPTIONS)
   given.drop = check.merge(given.drop)
   table.sort(given.drop)
   return (new_frame(unpack(reader.read(who, path, given))))
end

--- Reads a CSV or TSV file, gzipped or not, as a frame. It finds the separator, the decimal mark, titles and
--- the header, and where they are ambiguous it raises, naming the line and the option that decides.
--- Options: separator, decimal, encoding, header, row_names, names, skip, footer, drop, blank_rows, text,
--- numbers, missing, usual_missing, quotes, max_bytes.
---@param path string
---@param options? table
---@return grain.Frame
function csv.read_csv(path, options)
   return (csv.read("read_csv", path, options))
end

return csv
