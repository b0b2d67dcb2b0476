-- Reading a whole file as bytes, an IDX tensor or text, and making such text safe to print.

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local native = require "grain.ffi.native"
local printing = require "grain.core.printing"

local readers = {}

--- A suffix such as "//IGNORE" is refused, since iconv would then drop the bytes that do not decode.
readers.ENCODING = check.rule("the name of an encoding", function(value)
   return type(value) == "string" and value:find("^[%w_.:-]+$")
end)()

local OPTIONS = { encoding = readers.ENCODING, max_bytes = check.count() }

--- Reads a file of any size as a uint8 vector, without passing it through Lua's heap.
---@param path string
---@return grain.Tensor
function readers.read_bytes(path)
   return (bytes.read(check.argument("read_bytes", "path", path, check.path())))
end

--- Reads an IDX file, gzipped or not, as a tensor of its own dtype.
---@param path string
---@return grain.Tensor
function readers.read_idx(path)
   return (native.read_idx(check.argument("read_idx", "path", path, check.path())))
end

--- Reads a text file, gzipped or not, as a UTF-8 string. The file is in the encoding that its byte-order mark
--- or the option `encoding` declares, and otherwise in UTF-8. Bytes that do not decode are an error.
---@param path string
---@param options? { encoding?: string, max_bytes?: integer }
---@return string
function readers.read_text(path, options)
   check.argument("read_text", "path", path, check.path())
   local given = check.options("read_text", options, OPTIONS)
   return (bytes.read_text("read_text", path, given.encoding, given.max_bytes, true))
end

--- Makes a string safe to print, whatever file it came from. Control characters other than newlines and tabs,
--- marks that reorder text, and bytes that are not UTF-8 become decimal escapes, as in Lua's strings.
---@param source string
---@return string
function readers.printable(source)
   return (printing.printable_lines(check.argument("printable", "source", source, check.string())))
end

return readers
