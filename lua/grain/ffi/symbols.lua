-- What grain.symbol needs of the runtime: schemas, data-less tensors and JSON.

local C = require "grain.ffi.library"
local c_string = require "grain.ffi.c_string"
local entries = require "grain.core.entries"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local json = require "grain.ffi.json"
local next = require "grain.core.next"

local state, id, check = handles.state, handles.id, handles.check

local symbols = {}

-- Ops and tensors ------------------------------------------------------------------------------

---@class grain.Schema
---@field [integer] string the parameters' names, in order
---@field defaults table<string, number> for every parameter; 0 where a number cannot say
---@field lists table<string, boolean> the lists that may be given by position
---@field spread? string the list that may be written as separate arguments
---@field elementwise boolean

---@type table<string, grain.Schema>
local schemas = {}

---@param name string of an op
---@return grain.Schema
function symbols.schema(name)
   if not schemas[name] then
      ---@type any
      local info, schema = ffi.new("grb_param_info"), { defaults = {}, lists = {} }
      while handles.fence(C.grb_op_param(invoke.descriptors[name], #schema, info)) do
         local param = ffi.string(info.name)
         schema[#schema + 1], schema.defaults[param], schema.lists[param] =
            param, info.fallback, info.positional_list
         schema.spread = info.spread and param or schema.spread
      end
      schema.elementwise, schemas[name] = info.of_elementwise_op, schema
   end
   return schemas[name]
end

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

---@param text string
---@return grain.Tensor
function symbols.bytes(text)
   handles.safe_point()
   check(C.grb_from_bytes(state, text, #text))
   return handles.result(0)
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
   ---@type any
   local tree = Trees(1)
   in_use[1] = { document, tree }
   fill_tree(tree[0], document, in_use[1])
   local status = C.grb_write_document(state, tree, text_out)
   in_use[1] = nil
   check(status, who)
   local text = ffi.string(text_out[0])
   C.grb_forget_document()
   return text
end

--- An exported model's document, and the stored value of each node that has one.
---@param path string
---@return table, table<integer, grain.Tensor>
function symbols.load_model(path)
   handles.safe_point()
   local weights = handles.results(check(C.grb_load_model(state, path, document_out)))
   return take_document(), weights
end

return symbols
