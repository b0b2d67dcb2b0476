-- Reading and writing JSON files.

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local json = require "grain.text.json"

local json_files = {}

local OPTIONS = { null = check.any() }
OPTIONS.null.is_filled = true -- it stands for itself, and so must not be copied

--- Reads a JSON file, gzipped or not, as tables, strings, numbers and booleans. A null becomes nil, or the
--- option `null`. NaN and Infinity, which Python writes, are read too. An integer that a Lua number would
--- round becomes a string of its digits.
---@param path string
---@param options? { null?: any }
---@return any
function json_files.read_json(path, options)
   check.argument("read_json", "path", path, check.path())
   local null = check.options("read_json", options, OPTIONS).null
   return (json.parse("read_json: " .. path, bytes.read_text("read_json", path), null, nil, nil, true))
end

--- Reads a JSON Lines file, gzipped or not, as a list with the value of each line that is not blank.
---@param path string
---@param options? { null?: any }
---@return any[]
function json_files.read_json_lines(path, options)
   check.argument("read_json_lines", "path", path, check.path())
   local null = check.options("read_json_lines", options, OPTIONS).null
   local who, values, number = "read_json_lines: " .. path, {}, 0
   for line in (bytes.read_text("read_json_lines", path) .. "\n"):gmatch("([^\n]*)\n") do
      number = number + 1
      if line:find("%S") then
         local value = json.parse(who, line, null, number, nil, true)
         if value == nil then
            errors.raise("%s: line %d is null, which a list cannot hold; pass the option 'null'", who, number)
         end
         values[#values + 1] = value
      end
   end
   return values
end

--- Writes tables, strings, numbers, booleans and tensors to a JSON file, which is replaced whole or not at
--- all. A table from `read_json` keeps its nulls, its empty lists and its whole floats. Any value that
--- equals the option `null` is written as null.
---@param path string
---@param value any
---@param options? { null?: any }
function json_files.write_json(path, value, options)
   check.argument("write_json", "path", path, check.path())
   local null = check.options("write_json", options, OPTIONS).null
   check.argument("write_json", "value", value, check.any())
   bytes.write("write_json", path, json.format("write_json: " .. path, value, null))
end

return json_files
