-- ONNX as a file format, so that it can be inspected. `grain.onnx.load` gives the model.

local errors = require "grain.core.errors"
local onnx = require "grain.ffi.onnx"

--- The inputs, the outputs and then the weights. A size of -1 may vary.
---@param path string
---@return grain.ListedItem[]
local function list(path)
   local _, document, weights = onnx.load("inspect", path)
   local items = {}
   for i, input in ipairs(document.inputs) do
      local node = document.nodes[input.node + 1]
      items[i] = { name = "input: " .. node.name, shape = node.shape, dtype = node.dtype }
   end
   for _, output in ipairs(document.declared_outputs) do
      items[#items + 1] = { name = "output: " .. output.name, shape = output.shape, dtype = output.dtype }
   end
   for i, node in ipairs(document.nodes) do
      items[#items + 1] = weights[i]
         and { name = node.name, shape = weights[i].shape, dtype = weights[i].dtype }
   end
   return items
end

return {
   name = "ONNX",
   extensions = { ".onnx" },
   layout = "grain",
   recognises = onnx.is_model,
   list = list,
   read = function(path)
      errors.raise("load: %s is an ONNX model, which grain.onnx.load reads", path)
   end,
}
