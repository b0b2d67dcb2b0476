-- A model's graph and weights in one file, which runs without the model's source.

local Chain = require("grain.chain.base").Chain
local check = require "grain.core.check"
local document = require "grain.symbol.document"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local evaluation = require "grain.symbol.evaluation"
local graph = require "grain.symbol.graph"
local keys = require "grain.files.hdf5.keys"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local rank_zero = require "grain.files.rank_zero"
local recording = require "grain.symbol.recording"
local sharing = require "grain.ffi.sharing"
local symbols = require "grain.ffi.symbols"

--- Runs the model once, in evaluation mode, and writes the ops that it called and the tensors that they used.
--- `dynamic` lists, for each input, the axes whose sizes must stay free.
---@param model function|grain.Chain
---@param example_input grain.Tensor|grain.Tensor[] one for each argument
---@param path string
---@param options? { dynamic?: integer[][] }
local function export(model, example_input, path, options)
   local examples, masks = recording.arguments(model, example_input, path, options, {})
   local program, inputs = recording.record(model, examples, masks)
   local names, tensors = { "graph" }, {}
   for i, node in ipairs(program.nodes) do
      if node.value then
         program.names[i] = keys.escape(program.names[i])
         names[#names + 1], tensors[#names + 1] = "." .. program.names[i], node.value
      end
   end
   local text = symbols.write("export", document.of(program, true, inputs))
   tensors[1] = sharing.from_bytes(text, { #text }, "uint8")
   rank_zero.save(path, function()
      native.save(path, names, tensors)
   end)
end

--- An exported model. Its parameters and buffers have the names that they had, and those that were frozen
--- still are.
---@class grain.Imported: grain.Chain
local Imported = Chain:extend("Imported")
Imported._is_graph = true -- for the functions that work on layers

---@param path string|{ bytes: string }
function Imported:init(path)
   local whole, weights = symbols.load_model(path)
   if whole.declared_outputs then
      errors.raise("import: this is an ONNX model, which grain.onnx.load reads")
   end
   local nodes, ends = document.read(whole)
   local program, stored = evaluation.prepare(graph.program(ends.outputs, nodes)), {}
   for i, node in ipairs(nodes) do
      if weights[i] then
         local name, trained = program.names[i], node.role == "parameter" and weights[i].dtype:find("float")
         -- A member must not hide a method.
         stored[name] = (self[name] ~= nil or name == "run") and "stored." .. name or name
         self[stored[name]] = (trained and members.parameter or members.buffer)(weights[i])
         if (node.attrs or {}).frozen == true then
            self[stored[name]].requires_grad = false
         end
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

---@param path string|{ bytes: string } a file, or its content
---@return grain.Chain
local function import(path)
   return (members.for_inference(Imported(check.source("import", path))))
end

return { export = export, import = import }
