-- Between programs and the tables of their JSON. C parses, validates and writes that.

local errors = require "grain.core.errors"
local graph = require "grain.symbol.graph"
local native = require "grain.ffi.native"
local next = require "grain.core.next"
local symbols = require "grain.ffi.symbols"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local document = {}

---@param x grain.Tensor
---@param name string
---@return number[]
local function values_of(x, name)
   local numbers, values, is_wide = native.values(x), {}, x.dtype == "int64"
   for i = 1, x:numel() do
      values[i] = numbers[i - 1]
      if is_wide and math.abs(values[i]) >= 2 ^ 53 then
         errors.raise("to_json: '%s' holds an integer too large for JSON; make it a variable", name)
      end
   end
   return values
end

---@param entry table
---@return grain.Tensor
local function constant_in(entry)
   return native.from_values(entry.shape, #entry.values, entry.dtype, function(numbers)
      for i, value in ipairs(entry.values) do
         numbers[i - 1] = value
      end
   end)
end

---@param record table?
---@return table?
local function unless_empty(record)
   return record and next(record) and record or nil
end

---@param program grain.Program
---@param with_values boolean those of the constants
---@param inputs? grain.Ref[] those that an exported model takes
---@return table
function document.of(program, with_values, inputs)
   local function reference(ref)
      return { node = program.positions[ref.node] - 1, result = ref.result > 1 and ref.result - 1 or nil }
   end
   local entries = {}
   for i, node in ipairs(program.nodes) do
      local entry = { op = node.op, name = program.names[i], attrs = unless_empty(node.attrs) }
      if node.op == "variable" or node.op == "constant" then
         entry.shape, entry.dtype, entry.role, entry.init = node.shape, node.dtype, node.role, node.init
         entry.values = with_values and node.op == "constant" and values_of(node.value, entry.name) or nil
      else
         entry.args = unless_empty(graph.map(node.args, graph.is_ref, reference)) or symbols.EMPTY_RECORD
         entry.results, entry.autocast = node.results ~= 1 and node.results or nil, node.autocast
         entry.follows, entry.no_grad, entry.shapes = node.follows, node.no_grad, unless_empty(node.shapes)
      end
      entries[i] = entry
   end
   local whole = graph.map({ outputs = program.outputs, inputs = inputs }, graph.is_ref, reference)
   whole.format, whole.version, whole.nodes = "grain.symbol", 1, entries
   return whole
end

--- The nodes of a validated document, in order, and its `outputs` and `inputs`.
---@param whole table
---@return grain.Node[], table<string, grain.Ref[]>
function document.read(whole)
   local nodes = {}
   local function ref(reference)
      return graph.ref(nodes[reference.node + 1], (reference.result or 0) + 1)
   end
   for i, node in ipairs(whole.nodes) do
      node.args = node.args and graph.map(node.args, graph.is_json_ref, ref)
      node.value, node.values = node.values and constant_in(node), nil
      nodes[i] = graph.node(node)
   end
   return nodes, graph.map({ outputs = whole.outputs, inputs = whole.inputs }, graph.is_json_ref, ref)
end

return document
