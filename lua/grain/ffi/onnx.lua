-- What grain.onnx needs of the runtime: reading a file as a graph, and writing a Model message.

local C = require "grain.ffi.library"
local c_string = require "grain.ffi.c_string"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local json = require "grain.ffi.json"
local symbols = require "grain.ffi.symbols"

local onnx = {}

--- The evaluator's graph, its document, and the stored value of each node that has one.
---@param who string
---@param source string|{ bytes: string } a path, or the content of a file
---@return ffi.cdata*, table, table<integer, grain.Tensor>
function onnx.load(who, source)
   local content = type(source) == "table" and source.bytes or nil
   local path = type(source) == "string" and c_string("the path", source) or nil
   ---@type any
   local out = ffi.new("gr_graph *[1]")
   handles.safe_point()
   local count = handles.check(C.grb_onnx_load(handles.state, path, content, #(content or ""), out), who)
   local graph, weights = ffi.gc(out[0], C.grb_free_graph), handles.results(count)
   return graph, json.value_of(C.grb_graph_document(graph)), weights
end

--- Each `raw_data` in the model is the index, from 0, of a tensor of `inside`. Those of `outside` go to
--- `data_path`, end to end.
---@param path string
---@param model table
---@param inside grain.Tensor[]
---@param data_path? string
---@param outside grain.Tensor[]
function onnx.write(path, model, inside, data_path, outside)
   local tensors = table.move(outside, 1, #outside, #inside + 1, table.move(inside, 1, #inside, 1, {}))
   local status = symbols.with_tree(model, function(tree)
      return C.grb_onnx_write(
         handles.state,
         c_string("the path", path),
         tree,
         handles.ids(tensors),
         #tensors,
         data_path,
         #inside
      )
   end)
   handles.check(status, "export")
end

--- From the first bytes of a file.
---@param head string
---@return boolean
function onnx.is_model(head)
   return C.grb_looks_like_onnx(head, #head)
end

return onnx
