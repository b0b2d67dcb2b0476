-- What symbols and export need of the runtime: data-less tensors, documents, the recorder and the evaluator.

local C = require "grain.ffi.library"
local c_string = require "grain.ffi.c_string"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local json = require "grain.ffi.json"
local next = require "grain.core.next"

local state, id, ids, check = handles.state, handles.id, handles.ids, handles.check

local symbols = {}

-- Tensors --------------------------------------------------------------------------------------

--- A tensor without data, on which ops only infer. It must never reach the user.
---@param shape integer[]
---@param dtype string
---@return grain.Tensor
function symbols.placeholder(shape, dtype)
   c_string("the dtype", dtype)
   handles.safe_point()
   check(C.grb_placeholder(state, ffi.new("double[?]", #shape + 1, shape), #shape, dtype))
   return handles.result(0)
end

---@param x grain.Tensor
---@return boolean
function symbols.is_leaf(x)
   return x.requires_grad == false or C.grb_is_leaf(state, id(x))
end

--- A number that changes whenever the tensor's memory is written.
---@param x grain.Tensor
---@return number
function symbols.version(x)
   return check(C.grb_version(state, id(x)))
end

--- The tensor that holds a device's random stream.
---@param device string
---@return grain.Tensor
function symbols.random_state(device)
   handles.safe_point()
   check(C.grb_random_state(state, c_string("the device", device)))
   return handles.result(0):keep()
end

-- Documents ------------------------------------------------------------------------------------

--- Stands for an empty JSON object, since an empty table is a list.
symbols.EMPTY_RECORD = {}

local Trees = ffi.typeof("gr_json[?]")

---@param tree any
---@param value any
---@param blocks table keeps alive the memory that the tree points into
local function fill_tree(tree, value, blocks)
   if type(value) == "number" then
      tree.kind, tree.number = C.GR_JSON_NUMBER, value
   elseif type(value) == "boolean" then
      tree.kind, tree.number = C.GR_JSON_BOOL, value and 1 or 0
   elseif type(value) == "string" then
      tree.kind, tree.text = C.GR_JSON_TEXT, c_string("a symbol's string", value)
   else
      local is_record, count = value == symbols.EMPTY_RECORD or type((next(value))) == "string", 0
      for _ in entries(value) do
         count = count + 1
      end
      ---@type any
      local items = Trees(count)
      blocks[#blocks + 1] = items
      tree.kind, tree.count, tree.items = is_record and C.GR_JSON_RECORD or C.GR_JSON_LIST, count, items
      for key, item in entries(value) do
         count = count - 1
         local slot = items[is_record and count or key - 1]
         slot.key = is_record and c_string("a symbol's key", key) or nil
         fill_tree(slot, item, blocks)
      end
   end
end

---@type any, any
local document_out, text_out = ffi.new("const gr_json *[1]"), ffi.new("const char *[1]")
--- What C is reading. Compiled code may drop a local that it no longer uses.
local in_use = {}

--- Calls `fn(tree)` with a table as a JSON tree.
---@param document table
---@param fn fun(tree: ffi.cdata*): any
---@return any
function symbols.with_tree(document, fn)
   ---@type any
   local tree = Trees(1)
   in_use[1] = { document, tree }
   fill_tree(tree[0], document, in_use[1])
   local result = fn(tree)
   in_use[1] = nil
   return result
end

---@return table
local function take_document()
   local document = json.value_of(document_out[0])
   C.grb_forget_document()
   return document
end

--- The tables of a symbol's JSON, which C has validated.
---@param who string
---@param text string
---@return table
function symbols.parse(who, text)
   check(C.grb_parse_document(state, text, #text, document_out), who)
   return take_document()
end

--- Validates such tables, and writes them as JSON.
---@param who string
---@param document table
---@return string
function symbols.write(who, document)
   local status = symbols.with_tree(document, function(tree)
      return C.grb_write_document(state, tree, text_out)
   end)
   check(status, who)
   local text = ffi.string(text_out[0])
   C.grb_forget_document()
   return text
end

--- An exported model's document, and the stored value of each node that has one.
---@param source string|{ bytes: string } a path, or the content of a file
---@return table, table<integer, grain.Tensor>
function symbols.load_model(source)
   local content = type(source) == "table" and source.bytes or nil
   local path = not content and source or nil
   handles.safe_point()
   local weights =
      handles.results(check(C.grb_load_model(state, path, content, #(content or ""), document_out)))
   return take_document(), weights
end

-- The recorder ---------------------------------------------------------------------------------

--- The arguments of a call by their parameters' names, with `{ node = slot }` for the tensor in that slot.
---@param op string
---@param ... any
---@return table<string, any>
function symbols.arguments_by_name(op, ...)
   invoke.write_call(document_out, op, ...)
   return take_document().args
end

--- Starts to record every op, and returns the tensors that stand for the examples.
---@param examples grain.Tensor[]
---@param dynamic integer[] for each, a bit for each axis that may vary
---@return grain.Tensor[]
function symbols.begin_recording(examples, dynamic)
   handles.safe_point()
   local masks = ffi.new("int[?]", #examples, dynamic)
   return handles.results(check(C.grb_record_begin(state, ids(examples), masks, #examples), "export"))
end

--- Returns the document, and for each variable after the inputs, the tensor that was used and then its copy.
---@param outputs grain.Tensor[] none to abandon the recording
---@return table, grain.Tensor[]
function symbols.end_recording(outputs)
   local stored = handles.results(check(C.grb_record_end(state, ids(outputs), #outputs, document_out)))
   return take_document(), stored
end

--- Gives sizes their operators. Returns a function from a result of a size op to a size or a number.
---@param meta table
---@return fun(x: grain.Tensor): any
function symbols.define_sizes(meta)
   local Size = ffi.metatype("grb_size", meta)
   return function(x)
      ---@type any
      local size = Size()
      return handles.fence(C.grb_size_in(state, id(x), size)) and size or size.value
   end
end

--- Runs a node on placeholders, as runtime/graph/lowering.h describes. Returns its results and its listing;
--- or nothing and the error.
---@param tree ffi.cdata* the node, from `with_tree`
---@param given grain.Tensor[]
---@param kept string
---@param true_count integer
---@return grain.Tensor[]? results, any listing
function symbols.lower(tree, given, kept, true_count)
   handles.safe_point()
   local count = handles.fence(C.grb_lower(state, tree, ids(given), #given, kept, true_count, document_out))
   if count < 0 then
      local message = handles.take_error()
      errors.propagate(not state.out_of_memory, message)
      return nil, message
   end
   return handles.results(count), take_document()
end

-- The evaluator --------------------------------------------------------------------------------

---@param pointer ffi.cdata*
---@param free function
---@return ffi.cdata*
local function owned(pointer, free)
   check(pointer == nil and -1 or 0)
   return ffi.gc(pointer, free)
end

---@param document table
---@return ffi.cdata*
function symbols.new_graph(document)
   return owned(symbols.with_tree(document, C.grb_new_graph), C.grb_free_graph)
end

--- One run of a graph. Nodes and their results count from 1.
---@class grain.Evaluation
---@field graph ffi.cdata* which `run` points into
---@field run ffi.cdata*
local Evaluation = {}
Evaluation.__index = Evaluation

---@param graph ffi.cdata*
---@param device? string for ops that have no input tensor
---@param training boolean
---@return grain.Evaluation
function symbols.new_evaluation(graph, device, training)
   local run = owned(C.grb_new_evaluation(graph, device, training), C.grb_free_evaluation)
   return setmetatable({ graph = graph, run = run }, Evaluation)
end

--- Applies a node's op. When memory runs out, it collects and tries once more.
---@param node integer
function Evaluation:apply(node)
   handles.safe_point()
   if handles.fence(C.grb_evaluate(state, self.run, node - 1)) < 0 then
      local message = handles.take_error()
      errors.propagate(state.out_of_memory, message)
      handles.collect_all()
      check(C.grb_evaluate(state, self.run, node - 1))
   end
end

---@param node integer
---@param results grain.Tensor[]
function Evaluation:supply(node, results)
   check(C.grb_supply(state, self.run, node - 1, ids(results), #results))
end

---@param node integer
---@param result integer
---@return grain.Tensor
function Evaluation:result(node, result)
   handles.safe_point()
   check(C.grb_result(state, self.run, node - 1, result - 1))
   return handles.result(0)
end

--- The result as a number, if it is the size of a dynamic axis or is computed from such sizes.
---@param node integer
---@param result integer
---@return number?
function Evaluation:size(node, result)
   ---@type any
   local size = ffi.new("double[1]")
   return handles.fence(C.grb_result_size(self.run, node - 1, result - 1, size)) and size[0] or nil
end

function Evaluation:free()
   C.grb_free_evaluation(ffi.gc(self.run, nil))
end

return symbols
