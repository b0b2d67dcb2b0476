-- The models that fixtures.py wrote; and models that are made here, for what no tool would write.

local grain = require "grain"
local onnx = require "grain.ffi.onnx"
local system = require "spec.support.system"

local fixtures = { NAMES = {} }

local FOLDER = "spec/onnx/fixtures/"
for _, file in ipairs(system.list(FOLDER)) do
   fixtures.NAMES[#fixtures.NAMES + 1] = file:match("^(.+)%.onnx$")
end

function fixtures.path(name)
   return FOLDER .. name .. ".onnx"
end

--- The tensors of NAME.KIND.safetensors, as a list.
function fixtures.tensors(name, kind, device)
   local stored, list = grain.load(("%s%s.%s.safetensors"):format(FOLDER, name, kind)), {}
   while stored["x" .. #list + 1] do
      list[#list + 1] = stored["x" .. #list + 1]:to(device or "cpu")
   end
   return list
end

--- A Node message from "y = Op a b", and attributes that are whole numbers or strings.
function fixtures.node(text, attributes)
   local output, op, rest = text:match("^(%S+) = (%S+)(.*)$")
   local node = {
      name = output,
      op_type = op:match("[^.]+$"),
      domain = op:match("^(.+)%."),
      output = { output },
      input = {},
      attribute = {},
   }
   for name in rest:gmatch("%S+") do
      table.insert(node.input, name)
   end
   for name, value in pairs(attributes or {}) do
      table.insert(
         node.attribute,
         type(value) == "string" and { name = name, type = 3, s = value }
            or { name = name, type = 2, i = value }
      )
   end
   return node
end

--- Writes a model from the float32 `x` to `y`, and returns its path. `extra` may have its `path`, `opset`,
--- `initializers`, `sparse_initializers` and `functions`.
function fixtures.write(nodes, extra)
   extra = extra or {}
   local path, kind = extra.path or system.folder() .. "/model.onnx", { tensor_type = { elem_type = 1 } }
   local graph = {
      node = nodes,
      initializer = extra.initializers,
      sparse_initializer = extra.sparse_initializers,
      input = { { name = "x", type = kind } },
      output = { { name = "y", type = kind } },
   }
   onnx.write(path, {
      ir_version = 8,
      opset_import = { { version = extra.opset or 18 } },
      graph = graph,
      functions = extra.functions,
   }, {}, nil, {})
   return path
end

return fixtures
