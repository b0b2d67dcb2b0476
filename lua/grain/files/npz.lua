-- NumPy's .npz format: a flat table of named tensors, in a zip archive.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local layouts = require "grain.files.layouts"
local tensor_files = require "grain.ffi.tensor_files"

local npz =
   { name = "npz", extensions = { ".npz" }, layout = "grain", read_options = { name = check.string() } }

--- A member's comment, which NumPy ignores, is this and then its layout.
local RECORD = "grain_layout="

--- An archive that is empty, or that names a .npy file near its start.
---@param head string
---@return boolean
function npz.recognises(head)
   return head:sub(1, 4) == "PK\5\6" or (head:sub(1, 4) == "PK\3\4" and head:find(".npy", 31, true) ~= nil)
end

---@param path string
---@return grain.ListedItem[]
function npz.list(path)
   return tensor_files.list((tensor_files.describe("npz", path)))
end

---@param path string
---@param options { name?: string } to read one array alone
---@return table<string, grain.Tensor>|grain.Tensor
function npz.read(path, options)
   local named, comments = tensor_files.read("npz", path, options.name)
   for name, comment in entries(comments) do
      if named[name] then
         layouts.mark(named[name], layouts.checked("load: " .. path, comment:match("^" .. RECORD .. "(.*)")))
      end
   end
   return named[options.name] or named
end

---@param named table<string, grain.Tensor>
---@param path string
---@param records grain.Records
function npz.write(named, path, _, records)
   tensor_files.check("npz", path, named)
   local comments = {}
   for name, x in entries(named) do
      comments[name] = records[x] and RECORD .. records[x]
   end
   tensor_files.write("npz", path, named, comments)
end

return npz
