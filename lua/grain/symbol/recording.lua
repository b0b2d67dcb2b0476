-- Running a model under C's recorder, and naming the tensors that it stored.

local Chain = require("grain.chain.base").Chain
local Watch = require "grain.compile.watch"
local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local document = require "grain.symbol.document"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local graph = require "grain.symbol.graph"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local modes = require "grain.ffi.modes"
local pack = require "grain.core.pack"
local symbols = require "grain.ffi.symbols"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local DEEPEST = 32

---@param value any
---@param into grain.Tensor[]
---@param depth integer
---@return grain.Tensor[]
local function flatten(value, into, depth)
   if handles.is_tensor(value) then
      into[#into + 1] = value
   elseif check.is_plain(value) and #value == table.maxn(value) and value[1] and depth < DEEPEST then
      for _, item in ipairs(value) do
         flatten(item, into, depth + 1)
      end
   else
      errors.raise("export: the model must return tensors or lists of them, not %s", errors.describe(value))
   end
   return into
end

--- For each parameter and buffer, the outermost chain that holds it, and its name there.
---@param chains grain.Chain[] in the order of their calls
---@return table<grain.Tensor, grain.Chain>, table<grain.Tensor, string>
local function owners(chains)
   local roots, paths, seen = {}, {}, {}
   for _, root in ipairs(chains) do
      if not seen[root] then
         local tensors, names = members.tensors(root)
         for i, x in ipairs(tensors) do
            roots[x], paths[x] = roots[x] or root, paths[x] or names[i]
         end
         for _, inner in ipairs((members.chains(root))) do
            seen[inner] = true
         end
      end
   end
   return roots, paths
end

--- Completes the variables. Each constant goes behind a node that copies it if any op writes, so that every
--- run starts afresh.
---@param recorded grain.Node[]
---@param examples grain.Tensor[]
---@param stored grain.Tensor[] as symbols.end_recording gives them
---@param chains grain.Chain[]
---@return grain.Node[] nodes, grain.Ref[] inputs
local function complete(recorded, examples, stored, chains)
   local nodes, inputs, taken, copy, roots, paths = {}, {}, 0, "detach", owners(chains)
   for _, node in ipairs(recorded) do
      copy = graph.writes(node.op) and "clone" or copy
   end
   for i, node in ipairs(recorded) do
      if examples[i] then
         node.kind, node.shape, node.dtype, inputs[i] =
            "input", examples[i].shape, examples[i].dtype, graph.ref(node)
      elseif node.op == "variable" then
         local x = stored[taken + 1]
         local leaf = graph.leaf(x, roots[x], paths[x])
         leaf.value, taken = stored[taken + 2], taken + 2
         leaf.attrs = leaf.role == "parameter" and not x.requires_grad and { frozen = true } or nil
         if leaf.op == "constant" then
            leaf.op, leaf.kind, leaf.role, nodes[#nodes + 1] = "variable", "constant", "auxiliary", leaf
            leaf = graph.node({ op = copy, args = { x = graph.ref(leaf) } })
         end
         for key, value in entries(leaf) do
            node[key] = value
         end
      end
      nodes[#nodes + 1] = node
   end
   return nodes, inputs
end

local SIZE_HINT = ". The size of a dynamic axis is not a plain number: "
   .. "it takes only arithmetic and comparisons, and can be passed to ops"

---@param fn any a chain or a function
---@param examples grain.Tensor[]
---@param dynamic integer[] for each, a bit for each axis that may vary
---@return grain.Program, grain.Ref[]
local function run(fn, examples, dynamic)
   handles.last_error = nil
   local watch = Watch.new("export", fn)
   local arguments = symbols.begin_recording(examples, dynamic)
   local ok, outputs = pcall(function()
      local results = watch:call(fn, pack(check.results("export", arguments, #arguments)))
      if handles.last_error then
         errors.raise("export: the model caught an error, which a graph cannot do: %s", handles.last_error)
      end
      watch:refuse_changes()
      return flatten(results[1] and { unpack(results, 1, results.n) }, {}, 0)
   end)
   local whole, stored = symbols.end_recording(ok and outputs or {})
   local misused_size = not ok
      and type(outputs) == "string"
      and (outputs:find("cdata") or outputs:find("grb_size") or outputs:find("'for' %a+"))
   errors.propagate(ok, misused_size and math.max(unpack(dynamic)) > 0 and outputs .. SIZE_HINT or outputs)
   local recorded, ends = document.read(whole)
   local nodes, inputs = complete(recorded, examples, stored, watch.called)
   return graph.program(ends.outputs, nodes), inputs
end

local recording = {}

local EXAMPLES = check.list("a tensor or a list of tensors", handles.is_tensor, 1, true)()
local AXES = check.list("a list of axes", check.integer().test)()
local OPTIONS = { dynamic = check.list("a list of axes for each input, such as { { 1, 2 } }", AXES.test)({}) }

--- For each example, a bit for each axis that may vary.
---@param examples grain.Tensor[]
---@param dynamic integer[][]
---@return integer[]
local function axis_masks(examples, dynamic)
   local masks = {}
   if #dynamic > #examples then
      errors.raise("export: 'dynamic' lists axes for %d inputs, but there are %d", #dynamic, #examples)
   end
   for i, x in ipairs(examples) do
      masks[i] = 0
      for _, axis in ipairs(dynamic[i] or {}) do
         if axis == 0 or math.abs(axis) > x.ndim then
            errors.raise("export: 'dynamic' names axis %d of input %d, which has %d axes", axis, i, x.ndim)
         end
         masks[i] = bit.bor(masks[i], 2 ^ (axis > 0 and axis - 1 or x.ndim + axis))
      end
   end
   return masks
end

--- Checks the arguments of a function that exports. Returns the examples, their masks and the options.
---@param model any
---@param example_input any
---@param path any
---@param options any
---@param rules table<string, grain.Rule> for its own options
---@return grain.Tensor[], integer[], table
function recording.arguments(model, example_input, path, options, rules)
   check.argument("export", "model", model, check.callable())
   check.argument("export", "example_input", example_input, EXAMPLES)
   check.argument("export", "path", path, check.path())
   local examples = handles.is_tensor(example_input) and { example_input } or example_input
   options = check.options("export", options, check.merge(OPTIONS, rules))
   return examples, axis_masks(examples, options.dynamic), options
end

--- As `no_grad`, but it does not go into the file, and neither does a `no_grad` or an `autocast(false)`
--- around it.
---@param fn function
---@param ... any
---@return any ...
local function without_graph(fn, ...)
   return modes.with("autocast_off", false, modes.with, "detached", false, autograd.with_grad, false, fn, ...)
end

--- Runs the model in evaluation mode. Returns the program, whose variables hold their values, and its inputs.
---@param model any a chain or a function
---@param examples grain.Tensor[]
---@param masks integer[]
---@return grain.Program, grain.Ref[]
function recording.record(model, examples, masks)
   return members.in_eval_mode(
      members.is_chain(model) and model or Chain(),
      without_graph,
      run,
      model,
      examples,
      masks
   )
end

return recording
