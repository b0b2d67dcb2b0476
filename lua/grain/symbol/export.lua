-- A model's graph and weights in one file, which runs without the model's source.

local Chain = require("grain.chain.base").Chain
local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local document = require "grain.symbol.document"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local evaluation = require "grain.symbol.evaluation"
local graph = require "grain.symbol.graph"
local handles = require "grain.ffi.handles"
local keys = require "grain.files.hdf5.keys"
local members = require "grain.chain.members"
local modes = require "grain.ffi.modes"
local native = require "grain.ffi.native"
local record = require "grain.symbol.recording"
local sharing = require "grain.ffi.sharing"
local symbols = require "grain.ffi.symbols"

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

--- As `no_grad`, but it does not go into the file, and neither does a `no_grad` around it.
---@param fn function
---@param ... any
---@return any ...
local function without_graph(fn, ...)
   return modes.with("detached", false, autograd.with_grad, false, fn, ...)
end

--- Runs the model once, in evaluation mode, and writes the ops that it called and the tensors that they used.
--- `dynamic` lists, for each input, the axes whose sizes must stay free.
---@param model function|grain.Chain
---@param example_input grain.Tensor|grain.Tensor[] one for each argument
---@param path string
---@param options? { dynamic?: integer[][] }
local function export(model, example_input, path, options)
   check.argument("export", "model", model, check.callable())
   check.argument("export", "example_input", example_input, EXAMPLES)
   check.argument("export", "path", path, check.path())
   local examples = handles.is_tensor(example_input) and { example_input } or example_input
   local masks = axis_masks(examples, check.options("export", options, OPTIONS).dynamic)
   local root = members.is_chain(model) and model or Chain()
   local program, inputs = members.in_eval_mode(root, without_graph, record, model, examples, masks)
   local names, tensors = { "graph" }, {}
   for i, node in ipairs(program.nodes) do
      if node.value then
         program.names[i] = keys.escape(program.names[i])
         names[#names + 1], tensors[#names + 1] = "." .. program.names[i], node.value
      end
   end
   local text = symbols.write("export", document.of(program, true, inputs))
   tensors[1] = sharing.from_bytes(text, { #text }, "uint8")
   native.save(path, names, tensors)
end

--- An exported model. Its parameters and buffers have the names that they had.
---@class grain.Imported: grain.Chain
local Imported = Chain:extend("Imported")

---@param path string|{ bytes: string }
function Imported:init(path)
   local whole, weights = symbols.load_model(path)
   local nodes, ends = document.read(whole)
   local program, stored = evaluation.prepare(graph.program(ends.outputs, nodes)), {}
   for i, node in ipairs(nodes) do
      if weights[i] then
         local name, trained = program.names[i], node.role == "parameter" and weights[i].dtype:find("float")
         -- A member must not hide a method.
         stored[name] = (self[name] ~= nil or name == "run") and "stored." .. name or name
         self[stored[name]] = (trained and members.parameter or members.buffer)(weights[i])
      end
   end

   -- A closure keeps the program out of the searches for members.
   self.run = function(chain, ...)
      local given, tensors = { ... }, {}
      if select("#", ...) ~= #ends.inputs then
         errors.raise("the model takes %d inputs, not %d", #ends.inputs, select("#", ...))
      end
      for name, field in entries(stored) do
         tensors[name] = chain[field]
      end
      for i, ref in ipairs(ends.inputs) do
         tensors[graph.name_of(program, ref)] =
            check.argument("forward", "input " .. i, given[i], check.tensor())
      end
      return evaluation.run("forward", program, tensors, { device = given[1].device })
   end
end

---@param ... grain.Tensor
---@return grain.Tensor ...
function Imported:forward(...)
   return unpack(self:run(...))
end

local SOURCE = check.rule("a path, or { bytes = a file's content }", function(value)
   return check.path().test(value) or check.is_plain(value) and type(value.bytes) == "string"
end)()

---@param path string|{ bytes: string } a file, or its content
---@return grain.Chain
local function import(path)
   check.argument("import", "path", path, SOURCE)
   local source = type(path) == "table" and check.options("import", path, { bytes = check.string() }) or path
   return (members.for_inference(Imported(source)))
end

return { export = export, import = import }
