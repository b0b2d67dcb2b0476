-- An ONNX model as a chain. C's evaluator runs its nodes, but for its linear layers: those are chains, so
-- that they can be quantised or given adapters.

local Chain = require("grain.chain.base").Chain
local Linear = require("grain.chain.linear").Linear
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local evaluation = require "grain.symbol.evaluation"
local members = require "grain.chain.members"
local onnx = require "grain.ffi.onnx"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- A loaded ONNX model. `inputs` and `outputs` list their names.
---@class grain.Onnx: grain.Chain
---@field inputs string[]
---@field outputs string[]
local Onnx = Chain:extend("Onnx")

--- Makes a member, under a name like this one that hides nothing. Returns that name.
---@param model grain.Onnx
---@param taken table<string, true>
---@param name string
---@param member any
---@return string
local function adopt(model, taken, name, member)
   local is_layer = members.is_chain(member)
   local function is_free()
      local hides_weights = is_layer and (taken[name .. ".weight"] or taken[name .. ".bias"])
      return name ~= "" and not taken[name] and model[name] == nil and not hides_weights
   end
   while not is_free() do
      name = name .. "_"
   end
   model[name], taken[name] = member, true
   if is_layer then
      taken[name .. ".weight"], taken[name .. ".bias"] = true, true
   end
   return name
end

--- PyTorch's exporter often loses a weight's name. Its bias, or the node, then still has the layer's.
---@param node table
---@param weight string
---@param bias? string
---@return string
local function layer_name(node, weight, bias)
   local path = node.name:match("^/(.+)/[^/]*$")
   return weight:match("^(.+)%.weight$")
      or (bias or ""):match("^(.+)%.bias$")
      or path and path:gsub("/", ".")
      or weight
end

---@param weight grain.Tensor
---@param bias? grain.Tensor
---@return grain.Chain
local function new_linear(weight, bias)
   local layer = Linear(1, 1, { bias = false, init = "zeros" })
   layer.weight, layer.bias = members.parameter(weight), bias and members.parameter(bias)
   return layer
end

--- For each node that the evaluator cannot run, the member that stands for it; or false if nothing need.
---@param model grain.Onnx
---@param nodes table[]
---@param weights table<integer, grain.Tensor>
---@return table<integer, string|false>
local function adopt_all(model, nodes, weights)
   local fields, taken = {}, { run = true }
   for i, node in ipairs(nodes) do
      if node.op == ".Linear" then
         local _, weight, bias = unpack(node.args.inputs)
         local w, b = weight.node + 1, bias and bias.node + 1
         local name = layer_name(node, nodes[w].name, b and nodes[b].name)
         fields[i] = adopt(model, taken, name, new_linear(weights[w], weights[b]))
         fields[w] = false
         if b then
            fields[b] = false
         end
      end
   end
   for i, node in ipairs(nodes) do
      if weights[i] and fields[i] == nil then
         local as_member = node.role == "parameter" and members.parameter or members.buffer
         fields[i] = adopt(model, taken, node.name, as_member(weights[i]))
      end
   end
   return fields
end

---@param path string|{ bytes: string }
function Onnx:init(path)
   local graph, document, weights = onnx.load("load", path)
   local nodes = document.nodes
   local program, places = { graph = graph, nodes = nodes, names = {}, positions = {}, outputs = {} }, {}
   self.inputs, self.outputs = {}, {}
   for i, node in ipairs(nodes) do
      program.names[i], program.positions[i - 1] = node.name, i
   end
   for i, input in ipairs(document.inputs) do
      self.inputs[i], places[input.node + 1] = nodes[input.node + 1].name, i
   end
   for i, output in ipairs(document.outputs) do
      self.outputs[i] = document.declared_outputs[i].name
      program.outputs[i] = { node = output.node, result = (output.result or 0) + 1 }
   end
   local fields = adopt_all(self, nodes, weights)

   -- A closure keeps the graph out of the searches for members.
   self.run = function(model, given)
      local function step(run, i, fetch)
         local field = fields[i]
         if places[i] then
            run:supply(i, { given[places[i]] })
         elseif field == nil then
            run:apply(i)
         elseif field and nodes[i].op == ".Linear" then
            local x = nodes[i].args.inputs[1]
            run:supply(i, { (model[field](fetch({ node = x.node, result = (x.result or 0) + 1 }))) })
         elseif field then
            run:supply(i, { model[field] })
         end
      end
      local device = (given[1] or members.first_tensor(model) or {}).device
      return evaluation.each("forward", program, { device = device }, step, function(ref, fetch)
         return fetch(ref)
      end)
   end
end

---@param ... grain.Tensor in the order of `inputs`
---@return grain.Tensor ...
function Onnx:forward(...)
   local given = { ... }
   if select("#", ...) ~= #self.inputs then
      errors.raise(
         "the model takes %d inputs (%s), not %d",
         #self.inputs,
         table.concat(self.inputs, ", "),
         select("#", ...)
      )
   end
   for i, name in ipairs(self.inputs) do
      -- Reading the shape fixes it for `export`, which cannot see how the operators depend on it.
      for _, size in ipairs(check.argument("forward", name, given[i], check.tensor()).shape) do
         if type(size) ~= "number" then
            errors.raise(
               "export: a model that was loaded from ONNX can be exported only without dynamic axes"
            )
         end
      end
   end
   return unpack(self:run(given))
end

--- Loads an ONNX file as a chain, which takes the graph's inputs in order and returns its outputs.
---@param path string|{ bytes: string } a file, or its content
---@return grain.Chain
local function load(path)
   return (members.for_inference(Onnx(check.source("load", path))))
end

return { load = load }
