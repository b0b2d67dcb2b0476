-- Writing a finished graph as an ONNX file.

local Graph = require "grain.onnx.graph"
local check = require "grain.core.check"
local native = require "grain.ffi.native"
local onnx = require "grain.ffi.onnx"

local OPSET, FORMAT_VERSION = 18, 8
--- A file holds less than 2 GiB. Past this many bytes of weights, all but the small ones go in a second file.
local MOST_INSIDE, SMALL = 2 ^ 31 - 2 ^ 27, 1024

local FLOATS = check.set_of({ "activation_alpha", "activation_beta", "alpha", "epsilon" })
local EXTERNAL = 1

--- ONNX's number for each type of attribute, and the field that holds its value.
local ONE = { float = { 1, "f" }, integer = { 2, "i" }, string = { 3, "s" } }
local LIST = { float = { 6, "floats" }, integer = { 7, "ints" }, string = { 8, "strings" } }

---@param name string
---@param value any
---@return table an Attribute message
local function attribute(name, value)
   local is_list, kind = type(value) == "table", "integer"
   if FLOATS[name] then
      kind = "float"
   elseif type(is_list and value[1] or value) == "string" then
      kind = "string"
   end
   local number, field = unpack(is_list and LIST[kind] or ONE[kind])
   return { name = name, type = number, [field] = value }
end

---@class grain.OnnxPort an input or an output of a graph
---@field name string
---@field shape (integer|string)[] a string names a size that varies

---@param g grain.OnnxGraph
---@param ports grain.OnnxPort[]
---@return table[] Value messages
local function declarations(g, ports)
   local values = {}
   for i, port in ipairs(ports) do
      local sizes = {}
      for axis, size in ipairs(port.shape) do
         sizes[axis] = { [type(size) == "string" and "dim_param" or "dim_value"] = size }
      end
      local tensor = { elem_type = Graph.TYPES[g.dtypes[port.name]], shape = { dim = sizes } }
      values[i] = { name = port.name, type = { tensor_type = tensor } }
   end
   return values
end

--- The Node messages that the outputs need, and the set of the values that those use.
---@param g grain.OnnxGraph
---@param outputs grain.OnnxPort[]
---@return table[], table<string, true>
local function needed_nodes(g, outputs)
   local needed, kept, messages = {}, {}, {}
   for _, output in ipairs(outputs) do
      needed[output.name] = true
   end
   for i = #g.nodes, 1, -1 do
      for _, name in ipairs(g.nodes[i].outputs) do
         kept[i] = kept[i] or needed[name]
      end
      for _, name in ipairs(kept[i] and g.nodes[i].inputs or {}) do
         needed[name] = true
      end
   end
   for i, node in ipairs(g.nodes) do
      if kept[i] then
         local attributes = {}
         for j, name in ipairs(check.names(node.attributes)) do
            attributes[j] = attribute(name, node.attributes[name])
         end
         messages[#messages + 1] = {
            name = node.outputs[1],
            op_type = node.op,
            input = node.inputs,
            output = node.outputs,
            attribute = attributes,
         }
      end
   end
   return messages, needed
end

---@param x grain.Tensor
---@return number
local function bytes_of(x)
   return x:numel() * (x.dtype:match("%d+") or 8) / 8
end

--- The Tensor messages, and the tensors for the file itself and for the second one.
---@param stored { name: string, tensor: grain.Tensor }[]
---@param location? string the second file's name
---@return table[], grain.Tensor[], grain.Tensor[]
local function initializers(stored, location)
   local messages, inside, outside, offset = {}, {}, {}, 0
   for i, entry in ipairs(stored) do
      local x, bytes = entry.tensor, bytes_of(entry.tensor)
      local message = { name = entry.name, dims = { unpack(x.shape) }, data_type = Graph.TYPES[x.dtype] }
      if location and bytes > SMALL then
         message.data_location = EXTERNAL
         message.external_data = {
            { key = "location", value = location },
            { key = "offset", value = ("%.0f"):format(offset) },
            { key = "length", value = ("%.0f"):format(bytes) },
         }
         table.insert(outside, x)
         offset = offset + bytes
      else
         message.raw_data = #inside
         table.insert(inside, x)
      end
      messages[i] = message
   end
   return messages, inside, outside
end

---@param path string
---@param g grain.OnnxGraph
---@param inputs grain.OnnxPort[]
---@param outputs grain.OnnxPort[]
---@param external_data boolean whether even a small model's weights go in a second file
return function(path, g, inputs, outputs, external_data)
   local nodes, needed = needed_nodes(g, outputs)
   local stored, total = {}, 0
   for _, entry in ipairs(g.stored) do
      if needed[entry.name] then
         stored[#stored + 1], total = entry, total + bytes_of(entry.tensor)
      end
   end
   local data_path = (external_data or total > MOST_INSIDE) and path .. ".data" or nil
   local messages, inside, outside = initializers(stored, data_path and data_path:match("[^/]*$"))
   local graph = {
      name = "main",
      node = nodes,
      initializer = messages,
      input = declarations(g, inputs),
      output = declarations(g, outputs),
   }
   local model = {
      ir_version = FORMAT_VERSION,
      producer_name = "grain",
      producer_version = native.version(),
      opset_import = { { version = OPSET } },
      graph = graph,
   }
   onnx.write(path, model, inside, data_path, outside)
end
