-- Exporting a model as an ONNX file: recording it as `grain.export` does, and translating that.

local Call = require "grain.onnx.call"
local Graph = require "grain.onnx.graph"
local Probes = require "grain.onnx.probes"
local Translation = require "grain.onnx.translation"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local rank_zero = require "grain.files.rank_zero"
local recording = require "grain.symbol.recording"
local series = require "grain.onnx.series"
local write_model = require "grain.onnx.model"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local NAMES = check.list("a list of names", function(name)
   return type(name) == "string" and name ~= ""
end)({})
local OPTIONS = { input_names = NAMES, output_names = NAMES, external_data = check.boolean(false) }
--- A stride of n shows how it rounds only over n consecutive sizes. The probes get longer runs of those
--- while a translation is ambiguous. One that still is holds at every size that the longest run reached.
local RUNS = { 0, 33, 513 }

---@param g grain.OnnxGraph
---@param kind "input"|"output"
---@param given string[]
---@param count integer
---@return string[]
local function claim_names(g, kind, given, count)
   local names = {}
   if #given > count then
      errors.raise("export: '%s_names' has %d names, but there are %d %ss", kind, #given, count, kind)
   end
   for i = 1, count do
      names[i] = given[i] or (count > 1 and kind .. i or kind)
      if g:declare(names[i], "unknown") ~= names[i] then
         errors.raise("export: two of the inputs and outputs are named '%s'", names[i])
      end
   end
   return names
end

--- A node is named after the layer whose weight it uses, if there is one.
---@param program grain.Program
---@param position integer
---@return string
local function layer_name(program, position)
   for _, ref in ipairs(program.nodes[position].inputs) do
      local layer = ref.node.chain and program.names[program.positions[ref.node]]:match("^(.+)%.")
      if layer then
         return layer
      end
   end
   return program.names[position]
end

--- Returns what went wrong, if anything did.
---@param t grain.OnnxTranslation
---@param program grain.Program
---@return string?
local function translate(t, program)
   for i, node in ipairs(program.nodes) do
      t.g.prefix = layer_name(program, i)
      local ok, problem = pcall(node.op == "variable" and t.add_variable or t.add, t, i)
      if not ok then
         return ("node '%s' (%s): %s"):format(layer_name(program, i), node.op, errors.without_place(problem))
      end
   end
end

--- Sizes that are equal in every probe get one name.
---@param name string
---@param shape any[]
---@param named { size: grain.Series, name: string }[] the varying sizes so far
---@return grain.OnnxPort
local function port(name, shape, named)
   for axis, size in ipairs(shape) do
      if series.varies(size) then
         table.insert(named, { size = size, name = ("%s_axis%d"):format(name, axis) })
         for _, earlier in ipairs(named) do
            if earlier.size - size == 0 then
               shape[axis] = earlier.name
               break
            end
         end
      end
   end
   return { name = name, shape = shape }
end

--- The outputs are made to depend on the checks, which a runtime would otherwise leave out.
---@param t grain.OnnxTranslation
---@param ref grain.Ref
---@param name string
local function add_output(t, ref, name)
   local g, dtype = t.g, t.probes.live[1].results[t.probes.program.positions[ref.node]][ref.result].dtype
   g.prefix = name
   local y = g:cast(Call.read(t:value_of(ref)), dtype)
   if t.checks[1] then
      local zero = g:add("ReduceSum", { g:add("Concat", t.checks, { axis = 0 }) })
      y = g:add("Reshape", { y, g:add("Add", { g:add("Shape", { y }), zero }) }, { allowzero = 1 })
   end
   g.dtypes[name] = dtype
   table.insert(g.nodes, { op = "Identity", inputs = { y }, outputs = { name }, attributes = {} })
end

--- Writes a model as an ONNX file of opset 18. It takes the arguments of `grain.export`, and `input_names`
--- and `output_names`. With `external_data`, or if they near 2 GiB, the weights go in `path .. ".data"`.
---@param model function|grain.Chain
---@param example_input grain.Tensor|grain.Tensor[] one for each argument
---@param path string
---@param options? table
local function export(model, example_input, path, options)
   local examples, masks, settings = recording.arguments(model, example_input, path, options, OPTIONS)
   local program = recording.record(model, examples, masks)
   local g, t, input_names, output_names, problem
   for _, run in ipairs(RUNS) do
      g = Graph.new()
      input_names = claim_names(g, "input", settings.input_names, #examples)
      output_names = claim_names(g, "output", settings.output_names, #program.outputs)
      t = Translation.new(g, Probes.new(program, examples, masks, run), input_names)
      problem = translate(t, program)
      if not t.probes.is_ambiguous then
         break
      end
   end
   if problem then
      errors.raise("export: %s", problem)
   end
   local inputs, outputs, named = {}, {}, {}
   for i, name in ipairs(input_names) do
      inputs[i] = port(name, t.probes:input_shape(i), named)
   end
   for i, name in ipairs(output_names) do
      add_output(t, program.outputs[i], name)
      outputs[i] = port(name, t.probes:shape_of(program.outputs[i]), named)
   end
   rank_zero.save(path, function()
      write_model(path, g, inputs, outputs, settings.external_data)
   end)
end

return { export = export }
