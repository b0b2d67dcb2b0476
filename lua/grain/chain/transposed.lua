-- Weights tied with a transpose, as between an embedding and an output layer.
--
-- The tied field holds the parameter itself, and makes a view at each read: a stored one would carry
-- a stale graph, and would stay behind when `to` replaces the parameter's memory.

local ops = require "grain.tensor.ops"

local transposed = {}

---@type table<grain.Tensor, grain.Tensor>
local sources = setmetatable({}, { __mode = "k" })

--- A parameter or buffer with its first two axes swapped.
---@param source grain.Tensor
---@return grain.Tensor
function transposed.view(source)
   local view = ops.transpose(source, 1, 2)
   sources[view] = source
   return view
end

--- The parameter or buffer behind such a view; nil for any other value.
---@param value any
---@return grain.Tensor?
function transposed.source(value)
   return sources[value]
end

return transposed
