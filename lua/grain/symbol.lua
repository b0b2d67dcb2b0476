-- `grain.symbol`: networks as expressions, to inspect, save, and bind to tensors.

local attributes = require "grain.symbol.attributes"
local check = require "grain.core.check"
local document = require "grain.symbol.document"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local executor = require "grain.symbol.executor"
local expression = require "grain.symbol.expression"
local format = require "grain.symbol.format"
local graph = require "grain.symbol.graph"
local ops = require "grain.tensor.ops"
local rules = require "grain.symbol.rules"
local shapes = require "grain.symbol.shapes"
local symbols = require "grain.ffi.symbols"

local methods, only_output, STRING = expression.methods, expression.only_output, check.string()

local symbol = check.merge(require "grain.symbol.layers")
symbol.is_symbol, symbol.apply = expression.is_symbol, expression.apply

---@param who string
---@param self grain.Symbol
---@return grain.Program
local function program_of(who, self)
   return graph.program(expression.outputs(who, self))
end

-- Making symbols -------------------------------------------------------------------------------

local SHAPE = check.rule("a list of sizes, with -1 for any that is unknown", function(value)
   return check.is_list_of(value, function(size)
      return size == -1 or check.whole().test(size)
   end) and #value <= 12
end)()

local VARIABLE = {
   shape = SHAPE,
   dtype = STRING,
   init = check.number(),
   auxiliary = check.boolean(false),
   attrs = attributes.TABLE,
}

--- An input, to be bound to a tensor.
---@param name? string
---@param options? table shape, dtype, init, auxiliary, attrs
---@return grain.Symbol
function symbol.variable(name, options)
   local given = check.options("variable", options, VARIABLE)
   return expression.results(graph.node({
      op = "variable",
      name = name ~= nil and check.argument("variable", "name", name, attributes.NAME) or nil,
      shape = given.shape and { unpack(given.shape) },
      dtype = given.dtype and symbols.placeholder({}, given.dtype).dtype,
      init = given.init,
      role = given.auxiliary and "auxiliary" or nil,
      attrs = given.attrs and check.merge(given.attrs),
   }))[1]
end

local SYMBOLS = check.rule("a list of symbols", function(value)
   return check.is_list_of(value, expression.is_symbol) and #value > 0
end)()

--- One symbol with the outputs of all these.
---@param list grain.Symbol[]
---@return grain.Symbol
function symbol.group(list)
   local outputs = {}
   for _, member in ipairs(check.argument("group", "symbols", list, SYMBOLS)) do
      for _, ref in ipairs(expression.outputs("group", member)) do
         outputs[#outputs + 1] = ref
      end
   end
   return expression.group(outputs)
end

---@param text string
---@return grain.Symbol
function symbol.from_json(text)
   local nodes, ends =
      document.read(symbols.parse("from_json", check.argument("from_json", "text", text, STRING)))
   for _, node in ipairs(nodes) do
      if node.op == "axis_size" or node.op == "size_arithmetic" then
         errors.raise("from_json: this is the graph of a model with dynamic axes; load its file with import")
      end
   end
   return expression.group(ends.outputs)
end

local NAMES = check.rule("an input's name or a list of them", function(value)
   return STRING.test(value) or (check.is_list_of(value, STRING.test) and #value > 0)
end)()

--- A group of the gradients of the outputs' sum, for these inputs.
---@param names string|string[]
---@return grain.Symbol
function methods:grad(names)
   local program, wrt, known = program_of("grad", self), {}, {}
   for _, name in ipairs(program.inputs) do
      known[name] = program.variables[name]
   end
   check.argument("grad", "names", names, NAMES)
   for i, name in ipairs(type(names) == "table" and names or { names }) do
      if not known[name] then
         check.unknown("grad", "input", name, known)
      end
      wrt[i] = graph.ref(known[name])
   end
   local node = graph.node({ op = "grad", args = { of = program.outputs, wrt = wrt }, results = #wrt })
   return symbol.group(expression.results(node))
end

--- All the results of an op whose count of them depends on a shape: `x:unbind():results(3)`.
---@param count integer
---@return grain.Symbol ...
function methods:results(count)
   local node = check.merge(only_output("results", self).node)
   node.results = check.argument("results", "count", count, check.count())
   if count > check.MOST_RESULTS or (not node.inputs[1] and count > 1) then
      errors.raise("results: this symbol cannot have %d results", count)
   end
   return unpack(node.inputs[1] and expression.results(node) or { self })
end

-- Looking inside -------------------------------------------------------------------------------

--- Its own name, or an automatic one that is unique among the nodes that it needs; nil for a group.
---@return string?
function methods:name()
   local program = program_of("name", self)
   return not program.outputs[2] and program.names[program.positions[program.outputs[1].node]] or nil
end

--- Renaming a layer renames the parameters that it made.
---@param name string
---@return grain.Symbol self
function methods:set_name(name)
   local node = only_output("set_name", self).node
   check.argument("set_name", "name", name, attributes.NAME)
   if node.suffix then
      node.label, node.chain, node.suffix = nil, nil, nil
   end
   local label = node.label or node
   label.name = name
   return self
end

--- An attribute; with no key, a table of them all.
---@param key? string
---@return any
function methods:attr(key)
   local attrs = only_output("attr", self).node.attrs or {}
   if key == nil then
      return check.merge(attrs)
   end
   return attrs[check.argument("attr", "key", key, STRING)]
end

---@param key string
---@param value string|number|boolean|nil
---@return grain.Symbol self
function methods:set_attr(key, value)
   local node = only_output("set_attr", self).node
   check.argument("set_attr", "key", key, attributes.KEY)
   if value ~= nil then
      check.argument("set_attr", "value", value, attributes.VALUE)
   end
   node.attrs = check.merge(node.attrs or {})
   node.attrs[key] = value
   return self
end

---@return string[]
function methods:list_inputs()
   return program_of("list_inputs", self).inputs
end

---@return string[]
function methods:list_auxiliaries()
   return program_of("list_auxiliaries", self).auxiliaries
end

---@return string[]
function methods:list_outputs()
   local program, names = program_of("list_outputs", self), {}
   for i, ref in ipairs(program.outputs) do
      names[i] = graph.name_of(program, ref)
   end
   return names
end

--- One of a group's outputs, by name or by position.
---@param which string|integer
---@return grain.Symbol
function methods:output(which)
   local outputs, positions = expression.outputs("output", self), {}
   for i, name in ipairs(type(which) == "string" and methods.list_outputs(self) or {}) do
      positions[name] = positions[name] or i
   end
   local ref = outputs[positions[which] or which]
   if not ref and type(which) == "string" then
      check.unknown("output", "output", which, positions)
   elseif not ref then
      errors.raise("output: there is no output %s; there are %d", errors.describe(which), #outputs)
   end
   return expression.group({ ref })
end

--- A group of the results of every node.
---@return grain.Symbol
function methods:internals()
   local outputs = {}
   for _, node in ipairs(program_of("internals", self).nodes) do
      for result = 1, node.results do
         outputs[#outputs + 1] = graph.ref(node, result)
      end
   end
   return expression.group(outputs)
end

---@return string
function methods:to_json()
   return (symbols.write("to_json", document.of(program_of("to_json", self), true)))
end

---@return string
function methods:to_dot()
   return format.dot(program_of("to_dot", self))
end

function expression.Symbol.__tostring(self)
   return format.listing(program_of("tostring", self))
end

-- Shapes and binding ---------------------------------------------------------------------------

---@param who string
---@param program grain.Program
---@param given table? shapes
---@param dtypes table?
---@return table<string, grain.Form>, integer[][]
local function infer(who, program, given, dtypes)
   local names, known = check.merge(program.inputs), {}
   for _, name in ipairs(program.auxiliaries) do
      names[#names + 1] = name
   end
   given = executor.by_name(who, "input", given, names, SHAPE)
   dtypes = executor.by_name(who, "input", dtypes, names, STRING)
   for _, name in ipairs(names) do
      known[name] = { shape = given[name], dtype = dtypes[name] }
   end
   local forms, outputs = shapes.infer(who, program, known)
   return forms, outputs
end

local INFER = { dtypes = check.table() }

--- Given some inputs' shapes, returns those of all the inputs, the outputs and the auxiliaries.
---@param given? table<string|integer, integer[]>
---@param options? { dtypes?: table<string, string> }
---@return table<string, integer[]>, integer[][], table<string, integer[]>
function methods:infer_shape(given, options)
   local program, found = program_of("infer_shape", self), { inputs = {}, auxiliaries = {} }
   local forms, outputs =
      infer("infer_shape", program, given, check.options("infer_shape", options, INFER).dtypes)
   for field, by_name in entries(found) do
      for _, name in ipairs(program[field]) do
         by_name[name] = forms[name].tensor.shape
      end
   end
   return found.inputs, outputs, found.auxiliaries
end

local BIND = { grad_req = executor.GRAD_REQ, auxiliaries = check.table() }

--- An executor on these very tensors. What a chain brought need not be given.
---@param device string
---@param inputs? table<string|integer, grain.Tensor>
---@param options? { grad_req?: string|table, auxiliaries?: table }
---@return grain.Executor
function methods:bind(device, inputs, options)
   local program, given = program_of("bind", self), check.options("bind", options, BIND)
   check.argument("bind", "device", device, STRING)
   local tensors = check.merge(
      executor.by_name("bind", "input", inputs, program.inputs, check.tensor()),
      executor.by_name("bind", "auxiliary state", given.auxiliaries, program.auxiliaries, check.tensor())
   )
   return (executor.new("bind", program, device, tensors, given.grad_req))
end

local SIMPLE_BIND = { grad_req = executor.GRAD_REQ, dtypes = check.table() }

--- An executor on new tensors, whose shapes follow from the given ones.
---@param device string
---@param given? table<string|integer, integer[]>
---@param options? { grad_req?: string|table, dtypes?: table<string, string> }
---@return grain.Executor
function methods:simple_bind(device, given, options)
   local program, settings =
      program_of("simple_bind", self), check.options("simple_bind", options, SIMPLE_BIND)
   check.argument("simple_bind", "device", device, STRING)
   local forms, tensors = infer("simple_bind", program, given, settings.dtypes), {}
   for i, node in ipairs(program.nodes) do
      if node.op == "variable" and not node.value then
         local form = forms[program.names[i]]
         local x = ops.full(form.tensor.shape, node.init or 0, { dtype = form.dtype, device = device })
         local init = form.init or (node.role == "parameter" and rules.any_parameter)
         if init and not node.init and form.dtype:find("float") then
            init(x)
         end
         tensors[program.names[i]] = x
      end
   end
   return (executor.new("simple_bind", program, device, tensors, settings.grad_req))
end

return symbol
