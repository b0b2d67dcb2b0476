-- The safetensors format: a flat table of named tensors, in PyTorch's layout unless told otherwise.

local exchange = require "grain.ffi.exchange"

local safetensors = { name = "safetensors", extensions = { ".safetensors" }, layout = "torch" }

--- There is no signature, but a length far below 2^32 and the start of a JSON object serve as one.
---@param head string
---@return boolean
function safetensors.recognises(head)
   return head:find('^....%z%z%z%z%s*{%s*["}]') ~= nil
end

---@param path string
---@return table<string, grain.Tensor>
function safetensors.read(path)
   return exchange.read("safetensors", path)
end

---@param path string
---@return { name: string, shape: integer[], dtype: string }[]
function safetensors.list(path)
   return exchange.list("safetensors", path)
end

---@param named table<string, grain.Tensor>
---@param path string
function safetensors.write(named, path)
   exchange.write("safetensors", path, named)
end

return safetensors
