-- NumPy's .npz format: a flat table of named tensors, in a zip archive.

local check = require "grain.check"
local exchange = require "grain.ffi.exchange"

local npz =
   { name = "npz", extensions = { ".npz" }, layout = "grain", read_options = { name = check.string() } }

--- An archive that is empty, or that names a .npy file near its start.
---@param head string
---@return boolean
function npz.recognises(head)
   return head:sub(1, 4) == "PK\5\6" or (head:sub(1, 4) == "PK\3\4" and head:find(".npy", 31, true) ~= nil)
end

---@param path string
---@return grain.ListedItem[]
function npz.list(path)
   return exchange.list("npz", path)
end

---@param path string
---@param options { name?: string } to read one array alone
---@return table<string, grain.Tensor>|grain.Tensor
function npz.read(path, options)
   return exchange.read("npz", path, options.name)
end

---@param named table<string, grain.Tensor>
---@param path string
function npz.write(named, path)
   exchange.write("npz", path, named)
end

return npz
