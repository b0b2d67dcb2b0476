-- The safetensors format: a flat table of named tensors, in PyTorch's layout unless told otherwise.

local check = require "grain.check"
local exchange = require "grain.ffi.exchange"

local safetensors = {
   name = "safetensors",
   extensions = { ".safetensors" },
   layout = "torch",
   read_options = { name = check.string() },
}

--- There is no signature, but a length far below 2^32 and the start of a JSON object serve as one.
---@param head string
---@return boolean
function safetensors.recognises(head)
   return head:find('^....%z%z%z%z%s*{%s*["}]') ~= nil
end

---@param path string
---@param options? { name?: string } to read one tensor alone
---@return table<string, grain.Tensor>|grain.Tensor
function safetensors.read(path, options)
   return exchange.read("safetensors", path, options and options.name)
end

---@param path string
---@return grain.ListedItem[]
function safetensors.list(path)
   return exchange.list("safetensors", path)
end

---@param named table<string, grain.Tensor>
---@param path string
function safetensors.write(named, path)
   exchange.write("safetensors", path, named)
end

return safetensors
