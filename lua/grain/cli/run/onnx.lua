-- `grain run` on an ONNX file, whose inputs and outputs are tensors in files.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local grain = require "grain"
local printer = require "grain.cli.run.printer"
local printing = require "grain.core.printing"

local FLAGS = check.set_of({ "model", "input", "output", "quantize", "device", "quiet", "seed", "json" })

--- The model's inputs, from a file of one tensor or of several under their names.
---@param model grain.Onnx
---@param path? string
---@return grain.Tensor[]
local function read_inputs(model, path)
   local stored, inputs = path and grain.load(path) or {}, {}
   for i, name in ipairs(model.inputs) do
      if check.is_plain(stored) then
         inputs[i] = stored[name]
      elseif #model.inputs == 1 then
         inputs[i] = stored
      end
      if not check.tensor().test(inputs[i]) then
         errors.raise(
            "run: INPUT must be a file, such as .npz or .safetensors, with a tensor for each of: %s",
            table.concat(model.inputs, ", ")
         )
      end
   end
   return inputs
end

---@param flags table
---@param input_path? string
return function(flags, input_path)
   for _, name in ipairs(check.names(flags)) do
      if flags[name] and not FLAGS[name] then
         errors.raise("run: --%s does not apply to an ONNX file", (name:gsub("_", "-")))
      end
   end
   local model = grain.onnx.load(flags.model) --[[@as grain.Onnx]]
   local device = flags.device or "cpu"
   if flags.quantize then
      grain.quantize(model, flags.quantize)
   end
   local inputs, outputs = read_inputs(model, input_path), {}
   for i, x in ipairs(inputs) do
      inputs[i] = x:to(device)
   end
   for i, y in ipairs({ grain.no_grad(model:to(device), unpack(inputs)) }) do
      outputs[model.outputs[i]] = y:to("cpu"):clone()
   end
   if flags.output then
      local is_one_array = flags.output:find("%.npy$") and #model.outputs == 1
      grain.save(is_one_array and outputs[model.outputs[1]] or outputs, flags.output)
   elseif flags.json then
      print(printer.json_line(outputs))
   else
      for _, name in ipairs(model.outputs) do
         print(("%s: %s"):format(printing.printable(name), outputs[name]))
      end
   end
end
