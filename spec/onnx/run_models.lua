-- grain's side of the comparisons. For each NAME on its input, it runs NAME.onnx on NAME.in.safetensors, and
-- writes NAME.out.safetensors or NAME.error.

local grain = require "grain"

local function run(name)
   local model, stored, inputs, outputs =
      grain.onnx.load(name .. ".onnx"), grain.load(name .. ".in.safetensors"), {}, {}
   for i = 1, #model.inputs do
      inputs[i] = stored["x" .. i]
   end
   for i, y in ipairs({ grain.no_grad(model, unpack(inputs)) }) do
      outputs["x" .. i] = y:clone()
   end
   grain.save(outputs, name .. ".out.safetensors")
end

for name in io.lines() do
   local ok, problem = pcall(run, name)
   if not ok then
      local file = assert(io.open(name .. ".error", "w"))
      file:write((problem:gsub("^.-:%d+: ", "")))
      file:close()
   end
end
