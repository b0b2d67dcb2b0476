-- The runtime's functions for CSV.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local state, id, check = handles.state, handles.id, handles.check

local csv = {}

local CHOICES = { [true] = 1, [false] = 2, missing = 1, skip = 2 }

--- Keeps the options alive while C reads them, since JIT-compiled code may drop a local after its last use.
local in_use = {}

--- The tensors that runtime/io/csv/csv.h describes.
---@param who string
---@param path string
---@param given table the checked options of `read_csv`, with `drop` sorted
---@return grain.Tensor[]
function csv.read(who, path, given)
   in_use[1] = {
      max_bytes = given.max_bytes,
      skip = given.skip or -1,
      footer = given.footer or -1,
      encoding = given.encoding,
      separator = given.separator or "",
      decimal = given.decimal or "",
      names = table.concat(given.names, "\0"),
      text = table.concat(given.text, "\0"),
      numbers = table.concat(given.numbers, "\0"),
      missing = table.concat(given.missing, "\0"),
      drop = ffi.new("double[?]", #given.drop + 1, given.drop),
      name_count = #given.names,
      text_count = #given.text,
      number_count = #given.numbers,
      missing_count = #given.missing,
      drop_count = #given.drop,
      header = CHOICES[given.header],
      keep_blank_rows = CHOICES[given.blank_rows],
      row_names = CHOICES[given.row_names],
      quotes = CHOICES[given.quotes],
      usual_missing = given.usual_missing,
   }
   handles.safe_point()
   local count = C.grb_read_csv(state, path, ffi.new("grb_csv_options", in_use[1]))
   in_use[1] = nil
   return handles.results(check(count, who .. ": " .. path))
end

---@type any
local text_out = ffi.new("const char *[1]")

--- One of a CSV's strings.
---@param bytes grain.Tensor
---@param starts grain.Tensor
---@param index integer from 0
---@return string
function csv.string(bytes, starts, index)
   local length = check(C.grb_csv_string(state, id(bytes), id(starts), index, text_out))
   return ffi.string(text_out[0], length)
end

return csv
