-- Nodes, and programs: the nodes that some outputs need, in order and named.
--
-- Automatic names are given here, by a node's place in the program, so they depend on its structure
-- alone. Nothing recurses over the graph.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local schemas = require "grain.ffi.schemas"

local graph = {}

---@class grain.Label
---@field kind? string the stem of an automatic name, if not the op's name
---@field name? string as the user gave it

---@class grain.Node: grain.Label
---@field op string of the registry; or "variable", "constant", "grad" or "custom"
---@field args? table<string, any> by parameter: plain values, references and lists of references
---@field inputs? grain.Ref[] those references, in the parameters' order
---@field results? integer
---@field attrs? table<string, any>
---@field label? grain.Label that of its layer, after which it is named
---@field suffix? string follows the layer's name; or the path in `chain`
---@field chain? grain.Chain the outermost one that brought it
---@field follows? string the argument that is false or 0 unless the executor trains
---@field no_grad? boolean whether it was made inside `no_grad`
---@field autocast? string the dtype of the `autocast` that it was exported in, or "float32" if turned off
---@field shapes? table<string, integer[]> what its layer asks of arguments; -1 is any size
---@field role? "parameter"|"auxiliary"
---@field shape? integer[]
---@field dtype? string
---@field init? number
---@field value? grain.Tensor of a constant, or what a variable is bound to by default

---@class grain.Ref
---@field node grain.Node
---@field result integer
local Ref = {}

---@param node grain.Node
---@param result? integer
---@return grain.Ref
function graph.ref(node, result)
   return setmetatable({ node = node, result = result or 1 }, Ref)
end

---@param value any
---@return boolean
function graph.is_ref(value)
   return getmetatable(value) == Ref
end

--- Whether a value is a reference as JSON has it.
---@param value any
---@return boolean
function graph.is_json_ref(value)
   return check.is_plain(value) and value.node ~= nil
end

--- The ops that are not the registry's, and their parameters.
graph.SPECIAL = { variable = {}, constant = {}, grad = { "of", "wrt" }, custom = { "op", "inputs" } }

---@param op string
---@return string[]
function graph.parameters_of(op)
   return graph.SPECIAL[op] or schemas.of(op)
end

--- Whether the op writes into its first argument.
---@param op string
---@return boolean
function graph.writes(op)
   return op:sub(-1) == "_" or op == "assign" or op == "assign_by"
end

--- The deepest operand is in a list, in a table of options.
local NONE, DEEPEST = {}, 2

--- Completes a node's fields.
---@param node grain.Node
---@return grain.Node
function graph.node(node)
   local inputs = {}
   node.args, node.results, node.inputs = node.args or {}, node.results or 1, inputs
   for _, name in ipairs(graph.parameters_of(node.op)) do
      local value = node.args[name]
      inputs[#inputs + 1] = graph.is_ref(value) and value or nil
      for _, item in ipairs(type(value) == "table" and value or NONE) do
         inputs[#inputs + 1] = graph.is_ref(item) and item or nil
      end
   end
   return node
end

--- The node for a real tensor: a variable if it is trained or a buffer, and otherwise a constant.
---@param x grain.Tensor
---@param chain? grain.Chain the outermost one that holds it
---@param path? string its name there
---@return grain.Node
function graph.leaf(x, chain, path)
   local role = members.role(x) or (x.requires_grad and "parameter" or nil)
   local node =
      { op = role and "variable" or "constant", kind = role, value = x, chain = chain, suffix = path }
   node.role, node.shape, node.dtype = role == "buffer" and "auxiliary" or role, x.shape, x.dtype
   return graph.node(node)
end

--- A copy of some arguments, with `replace(value)` for each that passes `test`, in lists too.
---@param args table
---@param test fun(value: any): any
---@param replace fun(value: any): any
---@param order? string[] all the names, where the order of replacing matters
---@param depth? integer
---@return table
function graph.map(args, test, replace, order, depth)
   local copy = {}
   depth = depth or 0
   for key, entry in (order and ipairs or entries)(order or args) do
      local name = order and entry or key
      local value = args[name]
      if test(value) then
         value = replace(value)
      elseif check.is_plain(value) then
         value = depth == DEEPEST and value or graph.map(value, test, replace, nil, depth + 1)
      end
      copy[name] = value
   end
   return copy
end

-- Programs -------------------------------------------------------------------------------------

---@class grain.Program
---@field nodes grain.Node[] each after its inputs
---@field positions table<grain.Node, integer>
---@field names string[] by position
---@field outputs grain.Ref[]
---@field inputs string[] the variables' names, but for the auxiliaries
---@field auxiliaries string[]
---@field variables table<string, grain.Node>
---@field graph? ffi.cdata* C's copy, once the program is ready to run

--- Depth first, each node after its inputs.
---@param outputs grain.Ref[]
---@return grain.Node[]
function graph.walk(outputs)
   local order, seen = {}, {}
   local stack, done, depth = { { inputs = outputs } }, { 0 }, 1
   while depth > 0 do
      local ref = stack[depth].inputs[done[depth] + 1]
      done[depth] = done[depth] + 1
      if not ref then
         order[#order + 1], depth = depth > 1 and stack[depth] or nil, depth - 1
      elseif not seen[ref.node] then
         seen[ref.node], depth = true, depth + 1
         stack[depth], done[depth] = ref.node, 0
      end
   end
   return order
end

--- A chain's members go by their bare paths, unless one would clash: then it gets a label.
---@param nodes grain.Node[]
---@return table<string, integer> taken, table<grain.Chain, grain.Label> labels
local function claim_names(nodes)
   local taken, labels = {}, {}
   for _, node in ipairs(nodes) do
      local name = node.chain and node.suffix or (node.label or node).name
      if name then
         taken[name] = (taken[name] or 0) + 1
      end
   end
   for _, node in ipairs(nodes) do
      if node.chain and taken[node.suffix] > 1 then
         labels[node.chain] = labels[node.chain] or { kind = getmetatable(node.chain).__name }
      end
   end
   return taken, labels
end

---@param nodes grain.Node[]
---@return string[]
local function name_all(nodes)
   local taken, chain_labels = claim_names(nodes)
   local names, given, counts = {}, {}, {}
   for i, node in ipairs(nodes) do
      local label = node.label or (node.chain == nil and node) or chain_labels[node.chain]
      ---@type string?
      local name = label and (label.name or given[label])
      while label and not name do
         local kind = label.kind or node.op
         counts[kind] = (counts[kind] or 0) + 1
         name = not taken[kind .. counts[kind]] and kind .. counts[kind] or nil
         given[label] = name
      end
      names[i] = name and node.suffix and name .. "." .. node.suffix or name or node.suffix
   end
   return names
end

local STATISTICS = { "running_mean", "running_var" }

---@param program grain.Program
local function list_variables(program)
   local is_statistic = {}
   for _, node in ipairs(program.nodes) do
      for _, name in ipairs(STATISTICS) do
         is_statistic[node.args[name] and program.positions[node.args[name].node] or 0] = true
      end
   end
   for i, node in ipairs(program.nodes) do
      local name = program.names[i]
      if node.op == "variable" and program.variables[name] then
         errors.raise("symbol: two different variables are both named '%s'", name)
      elseif node.op == "variable" then
         program.variables[name] = node
         table.insert(
            (node.role == "auxiliary" or is_statistic[i]) and program.auxiliaries or program.inputs,
            name
         )
      end
   end
end

--- Nodes that hold one tensor count as one.
---@param outputs grain.Ref[]
---@param order? grain.Node[] if not just what the outputs need
---@return grain.Program
function graph.program(outputs, order)
   local nodes, positions, holders = {}, {}, {}
   for _, node in ipairs(order or graph.walk(outputs)) do
      local position = holders[node.value] or #nodes + 1
      nodes[position], positions[node], holders[node.value or NONE] =
         nodes[position] or node, position, position
   end
   local program = { nodes = nodes, positions = positions, outputs = outputs }
   program.names, program.inputs, program.auxiliaries, program.variables = name_all(nodes), {}, {}, {}
   list_variables(program)
   return program
end

--- The node's name; for one of several results, with its number: "sort1.2".
---@param program grain.Program
---@param ref grain.Ref
---@return string
function graph.name_of(program, ref)
   local name = program.names[program.positions[ref.node]]
   return ref.node.results > 1 and name .. "." .. ref.result or name
end

return graph
